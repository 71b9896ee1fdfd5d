"""A worker's connection also serves the project's own tasks, and their transactions."""

import pytest
from django.db import connections, transaction

from tests.apps.core.models import Purchase
from workflows.models import History, Job
from workflows.store.session import session_of

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


@pytest.fixture(autouse=True)
def _a_workers_connection():
    connection = connections["default"]
    assert session_of(connection).tune()
    yield
    connection.close()


def edit(purchase):
    purchase.count = 9
    purchase.save()


def everything():
    return [list(table.objects.order_by("pk").values()) for table in (Purchase, Job, History)]


@pytest.mark.parametrize("act", [edit, Purchase.approve, Purchase.delete])
def test_what_comes_first_in_an_atomic_block_is_rolled_back_with_it(act):
    act(Purchase.objects.create(state="approval"))  # So that its statements are prepared.
    purchase = Purchase.objects.create(state="approval")
    before = everything()
    with transaction.atomic():
        act(purchase)
        transaction.set_rollback(True)
    assert everything() == before
