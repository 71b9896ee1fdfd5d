"""The books that the stand-in services keep, as a real provider would on its side.

Connectors run outside any transaction, so what is written here stays when a step fails.
"""

from decimal import Decimal

from django.db import models
from django.utils.crypto import get_random_string


class Call(models.Model):
    """A request that a service received, whatever it answered."""

    operation = models.CharField(max_length=20)
    subject = models.CharField(max_length=254)
    key = models.CharField("idempotency key", max_length=100)
    received_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["operation", "subject"])]

    def __str__(self) -> str:
        return f"{self.operation} for {self.subject}"

    @classmethod
    def receive(cls, operation: str, subject: str, key: str) -> int:
        """Note a call, and return how many like it there have been."""
        cls.objects.create(operation=operation, subject=subject, key=key)
        return cls.objects.filter(operation=operation, subject=subject).count()


class LedgerEntry(models.Model):
    """Something that a service really did. It does it once for each idempotency key."""

    operation = models.CharField(max_length=20)
    subject = models.CharField(max_length=254)
    key = models.CharField("idempotency key", max_length=100, unique=True)
    reference = models.CharField(max_length=40)
    amount = models.DecimalField(max_digits=10, decimal_places=2, null=True, blank=True)
    made_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name_plural = "ledger entries"

    def __str__(self) -> str:
        return self.reference

    @classmethod
    def once(cls, operation: str, subject: str, key: str, amount: Decimal | None = None) -> str:
        """Do it unless this key already has, and return its reference either way."""
        details = {
            "operation": operation,
            "subject": subject,
            "amount": amount,
            "reference": new_reference(operation),
        }
        return cls.objects.get_or_create(key=key, defaults=details)[0].reference

    @classmethod
    def undo(cls, operation: str, original_key: str, key: str) -> str:
        """Reverse what was done under `original_key`. If that was nothing, return ""."""
        original = cls.objects.filter(key=original_key).first()
        return cls.once(operation, original.subject, key, original.amount) if original else ""


def new_reference(prefix: str) -> str:
    return f"{prefix}_{get_random_string(10, '0123456789')}"
