"""The demo's first records. Each only starts here: every failure comes from really running it."""

import random

from django.db import transaction
from django.utils import timezone

from project.checkout.models import Payment
from project.checkout.webhook import receive
from project.documents.models import Document
from project.shop.models import Order, Product
from project.standins.gateway import Card, confirmation
from project.standins.suppliers import Airline, Hotel
from project.subscriptions.models import Renewal
from project.travel.models import Booking

ORDERS_BY_CARD = {
    Card.GOOD: 14,
    Card.FLAKY: 5,
    Card.THROTTLED: 3,
    Card.OUTAGE: 12,
    Card.TIMEOUT: 3,
    Card.DECLINED: 4,
}


@transaction.atomic
def seed():
    _orders()
    _documents()
    _payments()
    _bookings()
    for card in (Card.GOOD, Card.DECLINED, Card.OUTAGE, Card.CLOSED):
        Renewal.objects.create(card=card)


def _product(name, price, stock):
    return Product.objects.get_or_create(name=name, defaults={"price": price, "stock": stock})[0]


def _orders():
    everyday = [
        _product("Coffee beans", "14.50", 5000),
        _product("Pour-over kettle", "59.00", 5000),
        _product("Burr grinder", "189.00", 5000),
    ]
    machine = _product("Espresso machine", "1290.00", 500)
    roaster = _product("Antique roaster", "640.00", 0)

    chance = random.Random(3)
    orders = [
        Order(product=chance.choice(everyday), quantity=chance.randint(1, 4), card=card)
        for card, count in ORDERS_BY_CARD.items()
        for _ in range(count)
    ]
    orders += [Order(product=everyday[0], postcode=typo) for typo in ("1O115", "8033")]
    orders += [Order(product=machine), Order(product=machine, quantity=2), Order(product=roaster)]
    chance.shuffle(orders)
    Order.objects.bulk_create(orders)


def _documents():
    now = timezone.now()
    Document.objects.create(title="Travel policy")
    Document.objects.create(title="Supplier contract", remind_at=now)
    Document.objects.create(title="Annual budget", remind_at=None, due_at=now)
    Document.objects.create(title="Privacy notice", reviewer="legal@example.invalid", remind_at=now)


def _payments():
    Payment.objects.create(amount=25)
    Payment.objects.create(amount=480, card=Card.HELD)
    confirmed_early_and_twice = Payment.objects.create(amount=75)
    receive(confirmation(confirmed_early_and_twice.pk))
    receive(confirmation(confirmed_early_and_twice.pk))


def _bookings():
    Booking.objects.create(destination="Lisbon")
    Booking.objects.create(destination="Kyoto", hotel=Hotel.FULL)
    Booking.objects.create(destination="Nairobi", hotel=Hotel.SILENT)
    Booking.objects.create(destination="Lima", hotel=Hotel.FULL, airline=Airline.BUSY)
