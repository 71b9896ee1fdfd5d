import pytest

from project.standins.suppliers import Airline, Hotel
from project.travel.models import Booking
from workflows.testing import advance, drain

UNDONE = ["flight", "room", "withdraw_room", "cancel_flight"]


def test_the_hotel_is_polled_until_it_confirms(books):
    Booking.objects.create(destination="Lisbon")
    drain()
    assert Booking.objects.values_list("state", "room_status").get() == ("await_room", "pending")
    advance(60)
    assert (Booking.objects.get().state, len(books.keys("room_status"))) == ("booked", 3)
    assert books.done() == ["flight", "room"]


@pytest.mark.parametrize(("hotel", "polls"), [(Hotel.FULL, 3), (Hotel.SILENT, 10)])
def test_without_a_room_everything_is_undone_newest_first(books, hotel, polls):
    Booking.objects.create(destination="Kyoto", hotel=hotel)
    advance(60)
    assert (Booking.objects.get().workflow.status, books.done()) == ("abandoned", UNDONE)
    assert len(books.keys("room_status")) == polls


def test_a_cancellation_that_gave_up_can_be_retried(books):
    Booking.objects.create(destination="Lima", hotel=Hotel.FULL, airline=Airline.BUSY)
    advance(60)
    booking = Booking.objects.failed().get()
    assert (booking.state, books.done()) == ("abandoned", UNDONE[:-1])

    booking.retry()
    drain()
    assert (Booking.objects.get().workflow.status, books.done()) == ("abandoned", UNDONE)
    assert len(set(books.keys("cancel_flight"))) == 1
