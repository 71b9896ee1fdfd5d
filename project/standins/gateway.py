"""A flaky payment gateway. As in a real one's sandbox, the card decides what goes wrong."""

import time
from dataclasses import dataclass
from decimal import Decimal

from django.core import signing
from django.db import models

from project.standins.models import Call, LedgerEntry, new_reference

WEBHOOK_SALT = "standins.gateway.webhook"


class Card(models.TextChoices):
    GOOD = "good", "Works at once"
    FLAKY = "flaky", "Gateway fails twice, then works"
    OUTAGE = "outage", "Gateway fails three times, then works"
    TIMEOUT = "timeout", "Is charged, but three answers are lost"
    THROTTLED = "throttled", "Gateway asks to come back in two minutes"
    SLOW = "slow", "Takes ten seconds"
    DECLINED = "declined", "Is declined"
    CLOSED = "closed", "Belongs to a closed merchant account"
    HELD = "held", "Is charged, and held for a fraud check"


class Unavailable(ConnectionError):
    pass


class ReadTimeout(TimeoutError):
    pass


class TooManyRequests(Exception):
    retry_after = 120


class Refused(Exception):
    """Nothing was charged, and asking again will not help."""


class CardDeclined(Refused):
    pass


class AccountClosed(Refused):
    pass


@dataclass(frozen=True)
class Charge:
    id: str
    status: str


def charge(card: str, amount: Decimal, *, subject: str, key: str) -> Charge:
    calls = Call.receive("charge", subject, key)
    request = new_reference("req")
    if card == Card.DECLINED:
        raise CardDeclined(f"The card for {subject} was declined: insufficient funds ({request})")
    if card == Card.CLOSED:
        raise AccountClosed(f"The merchant account is closed ({request})")
    if card == Card.THROTTLED and calls == 1:
        raise TooManyRequests(f"429 Too Many Requests ({request})")
    if (card == Card.FLAKY and calls <= 2) or (card == Card.OUTAGE and calls <= 3):
        raise Unavailable(f"503 Service Unavailable while charging {subject} ({request})")

    reference = LedgerEntry.once("charge", subject, key, amount)
    if card == Card.SLOW:
        time.sleep(10)
    if card == Card.TIMEOUT and calls <= 3:
        raise ReadTimeout(f"No answer in 30 s while charging {subject} ({request})")
    return Charge(reference, "held" if card == Card.HELD else "accepted")


def refund(charge_id: str, *, key: str) -> str:
    original = LedgerEntry.objects.get(operation="charge", reference=charge_id)
    return reverse(original.key, key=key)


def reverse(original_key: str, *, key: str) -> str:
    """Refund whatever was charged under a key, for a caller that never saw the answer."""
    return LedgerEntry.undo("refund", original_key, key)


def confirmation(payment: int) -> str:
    """The signed body of the webhook that confirms a payment. Every delivery has the same id."""
    event = {"id": f"evt_{payment}", "payment": payment, "receipt": f"receipt_{payment:06}"}
    return signing.dumps(event, salt=WEBHOOK_SALT)
