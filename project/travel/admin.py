from django.contrib import admin

from project.travel.models import Booking
from workflows.admin import WorkflowAdmin


@admin.register(Booking)
class BookingAdmin(WorkflowAdmin):
    list_display = ["__str__", "destination", "room_status"]
    readonly_fields = ["ticket", "room_request", "room_status"]
