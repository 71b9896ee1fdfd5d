import sys
from datetime import timedelta

import pytest
import time_machine
from django.db import IntegrityError, transaction
from django.db.models import F
from django.utils import timezone

from tests.apps.core.models import Errand, Purchase, Reservation, Stubborn
from tests.apps.core.script import calls, plan
from tests.support.runs import fresh, path
from workflows import Again, Fail, Goto, PermanentError, RetryAfter, WorkflowError
from workflows.models import Execution, Failure, History, Job
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def test_a_run_goes_to_its_end_and_leaves_no_job():
    purchase = Purchase.objects.create()
    assert (purchase.state, purchase.workflow.status) == ("reserve", "running")
    drain()
    purchase.refresh_from_db()
    assert (purchase.state, purchase.charge_id, purchase.state_version) == ("paid", "ch_1", 3)
    assert purchase.workflow.status == "completed"
    assert path(purchase) == [
        ("reserve", "initial"),
        ("charge", "automatic"),
        ("paid", "automatic"),
    ]
    assert not Job.objects.exists()


def test_a_route_sees_what_the_handler_set():
    plan("reserve", lambda purchase: setattr(purchase, "total", 5000))
    purchase = Purchase.objects.create()
    drain()
    assert (fresh(purchase).state, purchase.workflow.status) == ("approval", "waiting")


def test_drain_stops_at_the_state_asked_for():
    purchase = Purchase.objects.create()
    drain(until="charge")
    assert (fresh(purchase).state, calls["charge"]) == ("charge", [])


def test_a_failed_step_rolls_back_and_lands_in_failed():
    plan("reserve", ValueError("no stock"))
    purchase = Purchase.objects.create()
    drain()
    error = purchase.workflow.error
    assert (fresh(purchase).state, purchase.workflow.status) == ("failed", "failed")
    assert (error.message, error.step_name) == ("no stock", "reserve")
    assert error.exception == "builtins.ValueError"
    assert "in reserve" in error.traceback
    assert not Reservation.objects.exists()


def test_attempts_back_off_and_then_take_the_error_path():
    plan("charge", *[OSError("down")] * 3)
    with time_machine.travel(timezone.now(), tick=False):
        purchase = Purchase.objects.create()
        drain()
        assert (purchase.workflow.status, purchase.workflow.attempt) == ("retrying", 2)
        assert purchase.workflow.error.message == "down"
        assert abs(purchase.workflow.next_run_at - timezone.now()).total_seconds() == pytest.approx(
            1
        )
        for wait, made in [(0.9, 1), (0.1, 2), (1.9, 2), (0.1, 3)]:
            advance(wait)
            assert len(calls["charge"]) == made
    assert [ctx.attempt for ctx in calls["charge"]] == [1, 2, 3]
    assert path(purchase)[2:] == [
        ("charge", "attempt_failed"),
        ("charge", "attempt_failed"),
        ("needs_review", "error_path"),
    ]
    assert (purchase.workflow.status, purchase.workflow.attempt) == ("failed", 3)


def test_drain_follows_time_machine():
    plan("fetch", OSError())
    errand = Errand.objects.create()
    drain()
    with time_machine.travel(timezone.now() + timedelta(seconds=6)):
        drain()
    assert fresh(errand).state == "done"


@pytest.mark.parametrize("error", [PermanentError("no"), KeyError("no")])
def test_a_permanent_error_gets_no_second_attempt(error):
    plan("fetch", error)
    Errand.objects.create()
    drain()
    assert calls["recover"][0].error.step_name == "fetch"
    assert calls["fetch"][0].error is None


def test_a_review_behind_an_error_step_shows_the_first_error_and_retries_its_step():
    plan("fetch", PermanentError("gone"))
    errand = Errand.objects.create()
    drain()
    assert (fresh(errand).state, errand.workflow.error.message) == ("review", "gone")
    errand.retry()
    drain()
    assert fresh(errand).state == "done"
    assert len({ctx.idempotency_key for ctx in calls["fetch"]}) == 1


def test_fail_from_an_error_step_retries_the_step_it_handled():
    plan("fetch", PermanentError("gone"))
    plan("recover", Fail("cannot recover"))
    errand = Errand.objects.create()
    drain()
    assert errand.workflow.error.message == "cannot recover"
    errand.retry()
    assert errand.state == "fetch"


def test_a_retried_error_step_sees_its_error_again():
    plan("fetch", PermanentError("gone"))
    plan("recover", OSError())
    errand = Errand.objects.create()
    drain()
    errand.retry()
    drain()
    assert [ctx.error.message for ctx in calls["recover"]] == ["gone", "gone"]


def test_fail_commits_and_names_where_a_retry_goes():
    plan("reserve", Fail("fraud", retry_to="approval"))
    purchase = Purchase.objects.create()
    drain()
    assert Reservation.objects.count() == 1
    assert (fresh(purchase).state, purchase.workflow.error.message) == ("failed", "fraud")
    purchase.retry()
    assert purchase.state == "approval"


def test_goto_goes_to_a_listed_state():
    plan("reserve", Goto("paid"))
    purchase = Purchase.objects.create()
    drain()
    assert fresh(purchase).state == "paid"


@pytest.mark.parametrize(
    ("returned", "says"),
    [
        (False, "may return only None"),
        ("paid", "may return only None"),
        (Goto("expired"), "goto=[...]"),
        (Again(), "poll=Poll"),
        (Fail("x", retry_to="nowhere"), "no state"),
    ],
)
def test_what_a_handler_may_not_return_is_a_permanent_error(returned, says):
    plan("charge", returned)
    purchase = Purchase.objects.create()
    drain()
    assert fresh(purchase).state == "needs_review"
    assert says in purchase.workflow.error.message
    assert purchase.workflow.failure.outcome_unknown


def test_retry_after_uses_no_attempt_until_its_hundredth_time():
    plan("reserve", *[RetryAfter(30)] * 101)
    purchase = Purchase.objects.create()
    drain()
    assert (purchase.workflow.status, purchase.workflow.attempt) == ("retrying", 1)
    assert "30 s" in purchase.workflow.error.message
    advance(30 * 99)
    assert purchase.workflow.status == "retrying"
    advance(30)
    assert fresh(purchase).state == "failed"


def test_with_no_matching_route_the_record_waits_in_its_step_for_its_timeout():
    errand = Errand.objects.create(size=50)
    drain()
    assert (fresh(errand).state, errand.workflow.status) == ("sort", "failed")
    assert "Errand.sort" in errand.workflow.error.message
    assert "10 / errand.size > 1" in errand.workflow.error.message
    advance(60)
    assert (fresh(errand).state, errand.workflow.status) == ("dropped", "unsuccessful")
    assert len(calls["sort"]) == 1


def test_a_record_with_no_matching_route_can_be_corrected_and_retried():
    errand = Errand.objects.create(size=50)
    drain()
    errand.size = 2
    errand.retry()
    drain()
    assert fresh(errand).state == "done"


def test_a_condition_that_raises_is_shown_with_its_source():
    errand = Errand.objects.create(size=0)
    drain()
    assert fresh(errand).state == "failed"
    assert "10 / errand.size" in errand.workflow.error.message
    assert "division by zero" in errand.workflow.error.message


def duplicate(purchase):
    Purchase.objects.create(pk=purchase.pk)


def swallow_a_duplicate(purchase):
    with pytest.raises(IntegrityError):
        duplicate(purchase)


def dangle(purchase):
    Reservation.objects.create(purchase_id=10**6)


@pytest.mark.parametrize("breach", [duplicate, swallow_a_duplicate, dangle])
@pytest.mark.parametrize("database", ["db", "transactional_db"])
def test_a_step_that_breaks_its_transaction_is_rolled_back_and_recorded(breach, database, request):
    request.getfixturevalue(database)
    plan("reserve", breach)
    purchase = Purchase.objects.create()
    drain()
    assert path(purchase) == [("reserve", "initial"), ("failed", "error_path")]
    assert purchase.workflow.error.exception.startswith("django.db")
    assert not Reservation.objects.exists()


def test_sys_exit_is_an_ordinary_failure():
    plan("reserve", lambda purchase: sys.exit(3))
    purchase = Purchase.objects.create()
    drain()
    assert purchase.workflow.error.exception == "builtins.SystemExit"


def test_a_save_override_and_auto_now_have_their_say():
    plan("reserve", lambda purchase: setattr(purchase, "note", "quiet"))
    purchase = Purchase.objects.create()
    drain()
    assert fresh(purchase).shout == "QUIET"
    assert fresh(purchase).touched > purchase.touched


def test_a_step_may_set_an_expression():
    plan("reserve", lambda purchase: setattr(purchase, "count", F("count") + 1))
    purchase = Purchase.objects.create(count=4)
    drain()
    assert fresh(purchase).count == 5


def test_on_commit_hooks_run_after_their_step_and_cannot_fail_it():
    seen = []

    def register(purchase):
        transaction.on_commit(lambda: 1 / 0)
        transaction.on_commit(lambda: seen.append(fresh(purchase).state))

    plan("reserve", register)
    purchase = Purchase.objects.create()
    drain()
    assert (seen, fresh(purchase).state) == (["charge"], "paid")


@pytest.mark.parametrize("kind", [ValueError, StopIteration])
def test_raise_errors_lets_the_exception_out_once_it_is_recorded(kind):
    plan("reserve", kind("no stock"))
    purchase = Purchase.objects.create()
    with pytest.raises(kind, match="no stock"):
        drain(raise_errors=True)
    assert purchase.workflow.error.exception == f"builtins.{kind.__name__}"


def test_a_handler_cannot_be_called_directly():
    with pytest.raises(WorkflowError, match="only the engine calls"):
        Purchase.objects.create().reserve(None)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda purchase: purchase.abandon(),
        lambda purchase: fresh(purchase).abandon(),
        lambda purchase: setattr(purchase, "state", "paid"),
    ],
)
def test_a_handler_cannot_move_its_own_record(meddle):
    plan("reserve", meddle)
    purchase = Purchase.objects.create()
    drain()
    assert purchase.workflow.error.exception == "workflows.exceptions.WorkflowError"


def test_a_step_may_delete_its_own_record():
    plan("reserve", lambda purchase: purchase.delete() and None)
    Purchase.objects.create()
    drain()
    assert not any(table.objects.exists() for table in (Purchase, Job, History))


def test_deleting_a_record_takes_its_jobs_and_failures_along():
    plan("charge", PermanentError())
    Purchase.objects.create()
    drain()
    Purchase.objects.create()
    Purchase.objects.all().delete()
    assert not any(table.objects.exists() for table in (Job, Failure, History, Execution))


def test_a_job_whose_record_was_deleted_by_sql_goes_too():
    Purchase.objects.create()
    Purchase.objects.all()._raw_delete("default")
    assert drain() == 1
    assert not Job.objects.exists()


def test_a_record_that_cannot_be_saved_is_in_the_inbox(monkeypatch):
    purchase = Purchase.objects.create()
    with monkeypatch.context() as patch:
        patch.setattr(Purchase, "save", lambda *args, **kwargs: 1 / 0)
        drain()
    assert (fresh(purchase).state, purchase.workflow.status) == ("reserve", "failed")
    purchase.retry()
    drain()
    assert fresh(purchase).state == "paid"


def test_two_thousand_attempts_neither_overflow_nor_fill_the_history():
    plan("insist", *[OSError()] * 150)
    stubborn = Stubborn.objects.create()
    advance(60 * 110)
    stubborn.workflow.jobs.update(attempt=2000)
    advance(60)
    assert stubborn.workflow.attempt == 2001
    assert stubborn.workflow.history.count() == 101
    assert stubborn.workflow.history.last().attempt == 2000


@pytest.mark.django_db(transaction=True)
def test_a_steps_transaction_is_a_real_one_to_the_driver_too():
    plan("reserve", lambda _: list(Reservation.objects.select_for_update().iterator()) and None)
    purchase = Purchase.objects.create()
    drain(raise_errors=True)
    assert fresh(purchase).state == "paid"
