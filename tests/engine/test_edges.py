"""Everyday Django, where it meets a run."""

import pytest
from django.core.exceptions import PermissionDenied
from django.db.models import F, Value

from tests.apps.core.models import Basket, Cents, Payout, Purchase, Voucher
from tests.apps.core.script import calls, plan
from tests.support.runs import fresh, rolled_back
from workflows import StaleRecord, WorkflowError
from workflows.models import History, Job
from workflows.testing import drain

pytestmark = pytest.mark.django_db


@pytest.fixture
def waiting():
    purchase = Purchase.objects.create(total=5000)
    drain()
    return fresh(purchase)


def add_one(purchase):
    purchase.count = F("count") + 1


def add_one_and_save(purchase):
    add_one(purchase)
    purchase.save()


@pytest.mark.parametrize("handler", ["reserve", "charge"])
def test_an_expression_that_a_handler_saves_is_applied_once(handler):
    plan(handler, add_one_and_save)
    purchase = Purchase.objects.create()
    drain()
    assert (fresh(purchase).count, fresh(purchase).state) == (1, "paid")


def test_an_expression_that_a_transition_sets_is_not_applied_by_the_next_call(waiting):
    plan("approve", add_one)
    waiting.approve()
    waiting.save()
    waiting.abandon()
    assert (fresh(waiting).count, waiting.count) == (1, 1)


def test_an_expression_that_was_written_in_bulk_is_not_applied_by_a_call(waiting):
    add_one(waiting)
    Purchase.objects.bulk_update([waiting], ["count"])
    waiting.approve()
    assert fresh(waiting).count == 1


def test_one_expression_is_applied_each_time_that_it_is_assigned(waiting):
    one_more = F("count") + 1
    for _ in range(3):
        waiting.count = one_more
        waiting.save()
    assert fresh(waiting).count == 3


def test_an_expression_is_saved_again_after_a_rollback(waiting):
    with rolled_back():
        add_one_and_save(waiting)
    waiting.save()
    assert fresh(waiting).count == 1


@pytest.mark.parametrize("in_bulk", [False, True])
def test_an_expression_that_was_inserted_does_not_rewind_a_steps_field(in_bulk):
    purchase = Purchase(charge_id=Value("none"))
    Purchase.objects.bulk_create([purchase]) if in_bulk else purchase.save()
    drain()
    purchase.save()
    assert fresh(purchase).charge_id == "ch_1"


def test_a_transition_that_deletes_its_record_starts_no_other(waiting):
    plan("approve", lambda purchase: purchase.delete())
    waiting.approve()
    assert [table.objects.count() for table in (Purchase, Job, History)] == [0, 0, 0]


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_record_whose_insert_rolled_back_can_be_saved_again(in_bulk):
    purchase = Purchase()
    with rolled_back():
        Purchase.objects.bulk_create([Purchase(), purchase]) if in_bulk else purchase.save()
    purchase.save()
    drain()
    assert fresh(purchase).state == "paid"
    Purchase.objects.all().delete()
    with pytest.raises(StaleRecord, match="was deleted"):
        purchase.save()


def test_by_and_reason_count_when_they_are_given_by_position(user_with):
    voucher = Voucher.objects.create(code="A")
    drain()
    with pytest.raises(PermissionDenied):
        voucher.redeem(user_with())
    clerk = user_with("change_voucher")
    assert voucher.redeem(clerk, "At the till.") == (clerk, "At the till.")
    entry = voucher.workflow.history.last()
    assert (entry.actor, entry.reason) == (clerk, "At the till.")


def test_update_refuses_a_new_primary_key_which_would_lose_the_run():
    Voucher.objects.create(code="A")
    with pytest.raises(WorkflowError, match="primary key"):
        Voucher.objects.update(code="B")
    drain()
    assert Voucher.objects.get().state == "issued"


def test_a_model_with_its_own_from_db_is_not_rewound_and_takes_calls():
    Voucher.objects.create(code="A")
    stale = Voucher.objects.get()
    drain()
    stale.save()
    assert Voucher.objects.get().value == 50
    Voucher.objects.get().redeem()
    assert Voucher.objects.get().state == "redeemed"


@pytest.mark.parametrize("write", ["save", "redeem"])
def test_reading_a_field_that_wraps_its_value_is_no_edit(write):
    Voucher.objects.create(code="A")
    stale = Voucher.objects.get()
    assert stale.fee == Cents(0)
    drain()
    getattr(stale, write)()
    assert Voucher.objects.get().fee == Cents(3)
    stale.fee = Cents(4)
    assert stale.fee == Cents(4)
    stale.save()
    assert Voucher.objects.get().fee == Cents(4)


def test_a_refresh_from_a_narrow_queryset_keeps_the_edits_that_it_left_alone(waiting):
    waiting.note = "kept"
    Purchase.objects.update(count=7)
    waiting.refresh_from_db(from_queryset=Purchase.objects.only("count"))
    Purchase.objects.update(count=8)
    waiting.save()
    assert (fresh(waiting).note, fresh(waiting).count) == ("kept", 8)


def test_the_state_can_be_read_on_what_bulk_create_gave_no_key():
    [purchase] = Purchase.objects.bulk_create([Purchase()], ignore_conflicts=True)
    assert (purchase.pk, purchase.state) == (None, "reserve")


def test_bulk_create_ignores_a_conflict_that_depends_on_the_state():
    Basket.objects.create(shopper=1)
    Basket.objects.bulk_create([Basket(shopper=1), Basket(shopper=2)], ignore_conflicts=True)
    stored = Basket.objects.order_by("shopper").values_list("shopper", "state", "state_version")
    assert list(stored) == [(1, "open", 1), (2, "open", 1)]
    assert list(History.objects.values_list("version", flat=True)) == [1, 1]


@pytest.mark.parametrize("new_key", [False, True])
def test_a_fresh_retry_takes_a_new_key_though_the_failure_is_another_steps(new_key):
    plan("pay", TimeoutError())
    basket = Basket.objects.create()
    basket.check_out()
    drain()
    assert basket.workflow.failure.step == "warn"
    basket.retry(fresh=new_key)
    drain()
    first, second = (ctx.idempotency_key for ctx in calls["pay"])
    assert (first != second, basket.workflow.status) == (new_key, "completed")


def test_a_field_that_serialises_to_a_decimal_is_journaled(monkeypatch):
    field = Purchase._meta.get_field("total")
    monkeypatch.setattr(field, "value_to_string", field.value_from_object)
    plan("charge", lambda purchase: setattr(purchase, "total", "19.90"))
    purchase = Purchase.objects.create()
    drain()
    assert (fresh(purchase).state, str(fresh(purchase).total)) == ("paid", "19.90")


def test_a_doubt_shows_on_the_failure_of_the_step_that_was_to_handle_it():
    plan("pay", TimeoutError())
    plan("apologise", OSError())
    payout = Payout.objects.create()
    drain()
    failure = payout.workflow.failure
    assert (failure.step, failure.outcome_unknown) == ("apologise", True)
