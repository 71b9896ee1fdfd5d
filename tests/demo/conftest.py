import pytest

from project.standins.models import Call, LedgerEntry


class Books:
    """What the stand-in services saw."""

    def done(self):
        return list(LedgerEntry.objects.order_by("pk").values_list("operation", flat=True))

    def keys(self, operation):
        return list(Call.objects.filter(operation=operation).values_list("key", flat=True))

    def mail(self):
        sent = LedgerEntry.objects.filter(operation="mail").order_by("pk")
        return list(sent.values_list("subject", flat=True))


@pytest.fixture
def books(db):
    return Books()
