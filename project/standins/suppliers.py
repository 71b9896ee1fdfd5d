"""An airline that answers at once, and hotels that have to be asked again and again."""

from django.db import models

from project.standins.models import Call, LedgerEntry


class Airline(models.TextChoices):
    RELIABLE = "reliable", "Books and cancels at once"
    BUSY = "busy", "Fails to cancel twice, then does"


class Hotel(models.TextChoices):
    AVAILABLE = "available", "Confirms when asked the third time"
    FULL = "full", "Says that it is full when asked the third time"
    SILENT = "silent", "Never makes up its mind"


class DeskClosed(ConnectionError):
    pass


def book_flight(*, subject: str, key: str) -> str:
    Call.receive("flight", subject, key)
    return LedgerEntry.once("flight", subject, key)


def cancel_flight(airline: str, original_key: str, *, subject: str, key: str) -> None:
    if Call.receive("cancel_flight", subject, key) <= 2 and airline == Airline.BUSY:
        raise DeskClosed(f"502 Bad Gateway while cancelling the flight of {subject}")
    LedgerEntry.undo("cancel_flight", original_key, key)


def request_room(*, subject: str, key: str) -> str:
    Call.receive("room", subject, key)
    return LedgerEntry.once("room", subject, key)


def room_status(hotel: str, request: str, *, key: str) -> str:
    if Call.receive("room_status", request, key) < 3 or hotel == Hotel.SILENT:
        return "pending"
    return "full" if hotel == Hotel.FULL else "confirmed"


def withdraw_room(original_key: str, *, key: str) -> None:
    LedgerEntry.undo("withdraw_room", original_key, key)
