"""At any isolation level, a call that waits for a record's lock then sees what its holder did."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django_fsm import TransitionNotAllowed

from tests.apps.core.models import Purchase
from tests.support.runs import fresh, path
from tests.support.waiting import wait_until
from workflows.testing import advance, drain

pytestmark = [
    pytest.mark.postgres,
    pytest.mark.django_db(transaction=True),
]


def is_anyone_waiting():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid)) LIMIT 1"
        )
        return cursor.fetchone()


@pytest.fixture(params=[2, 3, 4], ids=["committed", "repeatable", "serializable"])
def overlap(request, monkeypatch):
    """Runs `second` on a connection at that level, from before `first` commits."""
    connection.ensure_connection()
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"isolation_level": request.param})

    def run(first, second):
        def call():
            try:
                return second()
            finally:
                connection.close()

        with ThreadPoolExecutor() as pool, transaction.atomic():
            first()
            waiting = pool.submit(call)
            wait_until(is_anyone_waiting)
        return waiting.result()

    return run


def test_the_loser_of_two_approvals_is_refused_in_the_ordinary_way(overlap):
    purchase = Purchase.objects.create(state="approval")
    with pytest.raises(TransitionNotAllowed):
        overlap(purchase.approve, fresh(purchase).approve)


def test_an_event_kept_just_before_a_move_is_delivered(overlap):
    purchase = Purchase.objects.create(state="charge")
    overlap(lambda: purchase.workflow.send("lapse"), fresh(purchase).hold)
    drain()
    assert fresh(purchase).state == "expired"


def test_a_conflict_while_a_result_is_applied_spends_no_attempt(monkeypatch):
    purchase, save, conflicts = Purchase.objects.create(state="charge"), Purchase.save, [1]

    def save_after_a_conflict(self, **options):
        if conflicts and conflicts.pop():
            connection.cursor().execute("DO $$ BEGIN RAISE serialization_failure; END $$")
        save(self, **options)

    monkeypatch.setattr(Purchase, "save", save_after_a_conflict)
    advance(5)
    assert path(purchase) == [("charge", "initial"), ("paid", "automatic")]
