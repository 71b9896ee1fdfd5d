"""A connector's key and result, through everything that can happen to its call."""

import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from tests.apps.core.models import Purchase
from tests.apps.core.script import calls, plan
from tests.apps.crashes import ledger
from tests.apps.crashes.models import Awaited, Counter, Donation, Expiring, HurriedCall, Payment
from tests.crashes.watching import assert_paid_once, begun, settled
from tests.support.runs import fresh, path
from tests.support.waiting import wait_until
from workflows import Fail, PermanentError, RetryAfter
from workflows.engine.results import RESULT_LIMIT
from workflows.models import Failure
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def keys():
    return [ctx.idempotency_key for ctx in calls["charge"]]


def sets(**fields):
    def handler(record):
        for name, value in fields.items():
            setattr(record, name, value)

    return handler


def failed_purchase(*outcomes):
    plan("charge", *outcomes)
    purchase = Purchase.objects.create()
    advance(60)
    assert fresh(purchase).state == "needs_review"
    return purchase


@pytest.fixture
def refused_by_save(monkeypatch):
    """While the list has an item, a purchase cannot be saved as paid."""
    refusing, save = [True], Purchase.save

    def guarded(self, *args, **kwargs):
        if refusing and self.state == "paid":
            raise ValueError("The books are closed.")
        save(self, *args, **kwargs)

    monkeypatch.setattr(Purchase, "save", guarded)
    return refusing


def test_after_a_read_timeout_the_outcome_is_unknown_and_any_way_back_has_the_same_key():
    purchase = failed_purchase(*[TimeoutError("read timed out")] * 3)
    assert purchase.workflow.failure.outcome_unknown
    purchase.hold()
    purchase.approve()
    drain()
    assert fresh(purchase).state == "paid"
    assert keys() == keys()[:1] * 4


def test_a_timeout_then_429_then_success_are_three_calls_under_one_key():
    plan("charge", TimeoutError(), RetryAfter(30))
    purchase = Purchase.objects.create()
    advance(60)
    assert fresh(purchase).state == "paid"
    assert keys() == keys()[:1] * 3
    assert [ctx.attempt for ctx in calls["charge"]] == [1, 2, 2]


@pytest.mark.parametrize(
    ("outcomes", "unknown"),
    [
        ([PermanentError("declined")], False),
        ([RetryAfter(1), PermanentError("declined")], False),
        ([TimeoutError(), PermanentError("declined")], True),
        ([TimeoutError(), RetryAfter(1), PermanentError("declined")], True),
        (["not a directive"], True),
    ],
)
def test_a_refusal_clears_the_doubt_about_its_own_call_only(outcomes, unknown):
    assert failed_purchase(*outcomes).workflow.failure.outcome_unknown is unknown


def test_a_result_that_matches_no_route_is_in_the_inbox_though_the_record_has_ended():
    plan("collect", sets(receipt="odd"))
    donation = Donation.objects.create()
    drain()
    assert (fresh(donation).state, donation.workflow.status) == ("dropped", "failed")
    assert donation.workflow.failure.kind == Failure.Kind.UNAPPLIED
    assert '"odd"' in donation.workflow.executions.get().result


@pytest.mark.postgres
def test_a_value_too_long_for_its_column_fails_until_a_retry_without_replay():
    purchase = failed_purchase(sets(charge_id="x" * 17))
    assert "too long" in purchase.workflow.error.message
    purchase.retry(replay=False)
    drain()
    assert (fresh(purchase).state, fresh(purchase).charge_id) == ("paid", "ch_1")
    assert keys() == keys()[:1] * 2


@pytest.mark.parametrize(
    ("options", "charge_id", "times", "distinct"),
    [({}, "first", 1, 1), ({"replay": False}, "ch_1", 2, 1), ({"fresh": True}, "ch_1", 2, 2)],
)
def test_a_result_that_could_not_commit_is_replayed_unless_the_operator_says_otherwise(
    refused_by_save, options, charge_id, times, distinct
):
    purchase = failed_purchase(sets(charge_id="first"))
    assert not purchase.workflow.failure.outcome_unknown
    refused_by_save.clear()
    purchase.retry(**options)
    drain()
    assert (fresh(purchase).charge_id, purchase.workflow.status) == (charge_id, "completed")
    assert (len(keys()), len(set(keys()))) == (times, distinct)


def test_once_a_result_has_committed_the_next_call_has_a_new_key():
    plan("charge", Fail("declined"))
    purchase = Purchase.objects.create()
    drain()
    purchase.retry()
    Purchase.objects.create()
    drain()
    assert len(set(keys())) == len(keys()) == 3


def test_crash_after_repeats_the_call_under_its_key_and_uses_no_attempt():
    purchase = Purchase.objects.create()
    drain(crash_after="charge")
    assert keys() == keys()[:1] * 2
    assert [ctx.attempt for ctx in calls["charge"]] == [1, 1]
    assert path(purchase)[1:] == [("charge", "automatic"), ("paid", "automatic")]


def test_an_async_connector_runs_in_drain():
    record = Awaited.objects.create()
    drain(raise_errors=True)
    assert fresh(record).receipt == "0 counters"


def test_an_edit_during_the_call_stands_unless_the_connector_set_that_field_too():
    def edited_meanwhile(purchase):
        Purchase.objects.update(note="by a colleague", charge_id="by a colleague")

    plan("charge", edited_meanwhile)
    purchase = Purchase.objects.create()
    drain()
    assert (fresh(purchase).note, fresh(purchase).charge_id) == ("by a colleague", "ch_1")


def test_what_a_connector_merely_reloaded_is_not_written_back():
    def reloads(purchase):
        Purchase.objects.update(note="first edit")
        purchase.refresh_from_db()
        Purchase.objects.update(note="second edit")
        purchase.charge_id = "ch_2"

    plan("charge", reloads)
    purchase = Purchase.objects.create()
    drain(raise_errors=True)
    assert (fresh(purchase).note, fresh(purchase).charge_id) == ("second edit", "ch_2")


def test_a_connector_that_reloads_a_record_that_has_moved_keeps_its_result():
    def reloads(purchase):
        fresh(purchase).hold()
        purchase.refresh_from_db()
        purchase.charge_id = "ch_2"

    plan("charge", reloads)
    purchase = Purchase.objects.create()
    drain(raise_errors=True)
    assert purchase.workflow.failure.kind == Failure.Kind.UNAPPLIED
    purchase.approve()
    drain(raise_errors=True)
    assert (fresh(purchase).charge_id, purchase.workflow.status) == ("ch_2", "completed")
    assert len(keys()) == 1


def held_and_then(error):
    def handler(purchase):
        fresh(purchase).hold()
        raise error

    return handler


def test_a_call_that_ends_in_doubt_after_the_record_has_moved_is_in_the_inbox_until_it_is_settled():
    plan("charge", held_and_then(TimeoutError("read timed out")))
    purchase = Purchase.objects.create()
    drain()
    failure = purchase.workflow.failures.get()
    assert (failure.kind, failure.outcome_unknown) == (Failure.Kind.UNAPPLIED, True)
    assert "read timed out" in failure.traceback
    purchase.approve()
    drain()
    assert purchase.workflow.status == "completed"
    assert keys() == keys()[:1] * 2


def test_a_call_that_crashes_after_the_record_has_moved_is_in_the_inbox():
    plan("charge", lambda purchase: fresh(purchase).abandon())
    purchase = Purchase.objects.create()
    drain(crash_after="charge")
    assert purchase.workflow.failures.get().outcome_unknown
    assert len(keys()) == 1


def test_a_call_that_is_refused_after_the_record_has_moved_opens_nothing():
    plan("charge", held_and_then(PermanentError("declined")))
    purchase = Purchase.objects.create()
    drain()
    assert purchase.workflow.status == "waiting"


def test_every_type_of_field_comes_through_the_journal_unchanged():
    fields = {
        "amount": Decimal("1234567890.01"),
        "ratio": 0.1 + 0.2,
        "settled": datetime(2030, 1, 2, 3, 4, 5, 678901, UTC),
        "day": date(2030, 1, 2),
        "took": timedelta(days=-1, microseconds=1),
        "token": uuid.uuid4(),
        "blob": bytes(range(256)),
        "flag": False,
        "reply": {"unusable": [1, True, None, "é"]},
        "counter": Counter.objects.create(),
    }
    plan("collect", sets(**fields))
    donation = Donation.objects.create()
    drain(raise_errors=True)
    assert {name: getattr(fresh(donation), name) for name in fields} == fields


def test_a_value_that_cannot_be_journaled_does_not_take_the_others_with_it():
    class Opaque:
        def __repr__(self):
            raise RuntimeError

    plan("collect", sets(receipt="ch_9", reply=Opaque()))
    donation = Donation.objects.create()
    drain()
    assert "reply was set to" in donation.workflow.history.last().error
    assert "ch_9" in donation.workflow.executions.get().result


def test_a_result_past_the_size_limit_is_refused_and_leaves_the_outcome_unknown():
    plan("collect", sets(reply="x" * RESULT_LIMIT))
    donation = Donation.objects.create()
    drain()
    assert "over 16,777,216" in donation.workflow.history.last().error
    assert donation.workflow.executions.get().outcome == "unknown"


def test_in_a_cluster_a_late_result_moves_nothing_and_is_in_the_inbox(start):
    start()
    waits = {"charge": ["wait"]}
    abandoned, edited = Payment.objects.create(plan=waits), Payment.objects.create(plan=waits)
    expired = Expiring.objects.create(plan=waits)
    for record in (abandoned, edited, expired):
        begun(record, "charge")
    abandoned.abandon()
    edited.note = "by a colleague"
    edited.save()
    wait_until(lambda: fresh(expired).state == "expired")
    overdue = HurriedCall.objects.create(plan={"work": ["abandon:HurriedCall+wait"]})
    assert wait_until(lambda: overdue.workflow.failure).outcome_unknown
    ledger.set_flag("go")

    for record, state in ((abandoned, "abandoned"), (expired, "expired")):
        assert (settled(record).state, fresh(record).receipt) == (state, "")
        assert record.workflow.failures.get().kind == Failure.Kind.UNAPPLIED
        assert path(record)[-1] == (state, "ignored")
    wait_until(overdue.workflow.failures.filter(message__contains="did happen").exists)
    assert not overdue.workflow.failures.get().outcome_unknown
    assert_paid_once(edited)
    assert fresh(edited).note == "by a colleague"
