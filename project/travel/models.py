"""A booking that takes a flight, polls a hotel, and undoes both if there is no room."""

from django.db import models

from project.standins import suppliers
from workflows import Again, End, Poll, Retry, Route, connector
from workflows.models import Workflow


class Booking(Workflow):
    destination = models.CharField(max_length=100)
    airline = models.CharField(
        max_length=20, choices=suppliers.Airline, default=suppliers.Airline.RELIABLE
    )
    hotel = models.CharField(
        max_length=20, choices=suppliers.Hotel, default=suppliers.Hotel.AVAILABLE
    )
    ticket = models.CharField(max_length=64, blank=True, editable=False)
    room_request = models.CharField(max_length=64, blank=True, editable=False)
    room_status = models.CharField(max_length=20, blank=True, editable=False)

    def __str__(self):
        return f"Booking {self.pk}"

    @connector(next="request_room", retry=Retry(max_attempts=2))
    def book_flight(self, ctx):
        self.ticket = suppliers.book_flight(subject=str(self), key=ctx.idempotency_key)

    @book_flight.compensation
    def cancel_flight(self, ctx):
        suppliers.cancel_flight(
            self.airline, ctx.original_key, subject=str(self), key=ctx.idempotency_key
        )

    @connector(next="await_room", retry=Retry(max_attempts=2), on_error="abandoned")
    def request_room(self, ctx):
        self.room_request = suppliers.request_room(subject=str(self), key=ctx.idempotency_key)

    @request_room.compensation
    def withdraw_room(self, ctx):
        suppliers.withdraw_room(ctx.original_key, key=ctx.idempotency_key)

    @connector(
        next=[Route("booked", when=lambda trip: trip.room_status == "confirmed"), "abandoned"],
        poll=Poll(every=2, limit=10, then="abandoned"),
        retry=Retry(max_attempts=3),
    )
    def await_room(self, ctx):
        self.room_status = suppliers.room_status(
            self.hotel, self.room_request, key=ctx.idempotency_key
        )
        if self.room_status == "pending":
            return Again()

    booked = End()
