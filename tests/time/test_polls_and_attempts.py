import pytest
from django_fsm import TransitionNotAllowed

from tests.apps.core.script import calls, plan
from tests.apps.timing.models import DAY, Parcel, Tour
from tests.support.runs import fresh, path
from tests.time.helpers import meanwhile, setting, state
from workflows import Again, RetryAfter
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def test_a_poll_commits_and_runs_again_under_a_new_key():
    plan("book", setting(Again(), ref="r1"), Again())
    tour = Tour.objects.create()
    advance(55)
    assert (fresh(tour).ref, tour.workflow.status, len(calls["book"])) == ("r1", "running", 1)
    advance(65)
    assert state(tour) == "ready"
    assert [ctx.polls for ctx in calls["book"]] == [0, 1, 2]
    assert len({ctx.idempotency_key for ctx in calls["book"]}) == 3


def test_polling_ends_at_its_limit_and_a_new_visit_counts_afresh():
    plan("unload", *[Again()] * 6)
    parcel = Parcel.objects.create(state="unload")
    advance(DAY)
    assert (state(parcel), len(calls["unload"])) == ("depot", 5)
    parcel.resend()
    drain()
    parcel.arrive()
    drain()
    assert calls["unload"][-1].polls == 0


def test_a_step_that_polls_50_times_and_then_raises_is_at_attempt_1_with_the_first_delay():
    plan("book", *[Again()] * 50, OSError("down"))
    tour = Tour.objects.create()
    while len(calls["book"]) < 51:
        drain()
        if len(calls["book"]) < 51:
            tour.workflow.run_now()
    assert (calls["book"][-1].attempt, calls["book"][-1].polls) == (1, 50)
    assert (tour.workflow.status, tour.workflow.attempt) == ("retrying", 2)
    assert advance(5) == 0
    advance(5)
    assert (calls["book"][-1].attempt, calls["book"][-1].polls) == (2, 50)


def test_failed_attempts_use_no_polls():
    plan("unload", *[OSError(), RetryAfter(5), OSError(), Again()] * 4)
    parcel = Parcel.objects.create(state="unload")
    advance(DAY)
    assert state(parcel) == "delivered"


def test_a_retry_due_in_a_second_and_one_due_in_three_days_each_run_once_on_time():
    plan("dispatch", RetryAfter(1), RetryAfter(3 * DAY))
    soon, late = Parcel.objects.create(), Parcel.objects.create()
    advance(1, until="transit")
    assert (state(soon), state(late), len(calls["dispatch"])) == ("transit", "dispatch", 3)
    advance(3 * DAY - 60, until="transit")
    assert len(calls["dispatch"]) == 3
    advance(60, until="transit")
    assert (state(late), len(calls["dispatch"])) == ("transit", 4)


def test_an_operators_retry_gives_all_attempts_again_and_history_keeps_the_old():
    plan("dispatch", *[OSError("down")] * 6)
    parcel = Parcel.objects.create()
    advance(DAY)
    parcel.retry()
    advance(DAY)
    assert [ctx.attempt for ctx in calls["dispatch"]] == [1, 2, 3, 1, 2, 3]
    gave_up = [*[("dispatch", "attempt_failed")] * 2, ("failed", "error_path")]
    assert path(parcel)[1:] == [*gave_up, ("dispatch", "manual"), *gave_up]


def test_run_now_does_not_fire_a_timer_early():
    parcel = Parcel.objects.create(state="transit")
    with pytest.raises(TransitionNotAllowed, match="no attempt is waiting"):
        parcel.workflow.run_now()


def test_a_review_cannot_be_dismissed():
    plan("dispatch", *[OSError("down")] * 3)
    parcel = Parcel.objects.create()
    advance(DAY)
    with pytest.raises(TransitionNotAllowed, match="Retry or abandon it instead"):
        parcel.workflow.dismiss()


def test_a_call_left_in_flight_is_not_shown_as_the_records_next_attempt():
    seen = []

    def abandon_and_look(parcel):
        parcel.abandon()
        seen.append((parcel.workflow.attempt, parcel.workflow.next_run_at, parcel.workflow.error))

    plan("dispatch", OSError("down"), meanwhile(abandon_and_look))
    Parcel.objects.create()
    advance(10)
    assert seen == [(0, None, None)]
