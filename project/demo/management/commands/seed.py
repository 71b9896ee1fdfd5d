from django.core.management.base import BaseCommand

from project.demo.seed import seed


class Command(BaseCommand):
    help = "Adds another round of the demo's orders, documents, payments, bookings and renewals."

    def handle(self, **options):
        seed()
