from contextlib import nullcontext
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from tests.apps.core.script import calls, plan
from tests.apps.timing.models import DAY, HOUR, Memo, Parcel, Tour
from tests.support.runs import fresh
from tests.time.helpers import from_now, state
from workflows import RetryAfter
from workflows.exceptions import WorkflowError
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


@pytest.fixture(params=["real", "ticking", "frozen"])
def _any_clock(request):
    travel = time_machine.travel(from_now(days=400), tick=request.param == "ticking")
    with nullcontext() if request.param == "real" else travel:
        yield


@pytest.mark.usefixtures("_any_clock")
class TestUnderAnyClock:
    def test_all_that_falls_due_runs_up_to_the_last_moment(self):
        Memo.objects.create(state="pestering")
        advance(timedelta(days=1))
        assert len(calls["remind"]) == 24

    def test_very_short_waits_are_not_passed_over(self):
        plan("dispatch", *[RetryAfter(n / 2000) for n in range(1, 21)])
        parcel = Parcel.objects.create()
        advance(60)
        assert state(parcel) == "transit"

    def test_a_deadline_draws_nearer_before_its_state_is_entered(self):
        memo = Memo.objects.create(deadline=from_now(days=2))
        advance(1.5 * DAY)
        memo.date()
        advance(0.5 * DAY - 60)
        assert state(memo) == "dated"
        advance(60)
        assert state(memo) == "expired"

    def test_a_deadline_that_a_step_adds_to_keeps_its_rhythm(self):
        Memo.objects.create(state="subscribed", deadline=from_now(days=30))
        advance(timedelta(days=360))
        assert len(calls["renew"]) == 12


def test_with_shift_the_clock_moves_and_the_fields_stay():
    seen = []
    plan("renew", *[lambda memo: seen.append(timezone.now())] * 3)
    with time_machine.travel(from_now(days=1), tick=False) as traveller:
        start = timezone.now()
        memo = Memo.objects.create(state="subscribed", deadline=start + timedelta(days=30))
        advance(timedelta(days=100), shift=traveller.shift)
        assert (timezone.now() - start).days == 100
    assert [(moment - start).days for moment in seen] == [30, 60, 90]
    assert fresh(memo).deadline == start + timedelta(days=120)


def test_until_holds_back_the_states_events_and_compensations_too():
    parcel, tour = Parcel.objects.create(), Tour.objects.create()
    parcel.workflow.send("arrive")
    advance(HOUR, until="transit")
    assert state(parcel) == "transit"
    tour.abandon()
    drain(until="abandoned")
    assert (state(parcel), calls["refund"]) == ("delivered", [])
    drain(until="charge")
    assert len(calls["refund"]) == 1


def test_a_loop_that_takes_no_time_is_reported(monkeypatch):
    monkeypatch.setattr("workflows.testing.MOST_JOBS_A_RECORD", 5)
    Memo.objects.create(state="subscribed", deadline=from_now(days=-3000))
    with pytest.raises(WorkflowError, match="loops through"):
        drain()


@pytest.mark.parametrize("duration", [-1, "1h", None, float("inf")])
def test_advance_takes_only_a_duration(duration):
    with pytest.raises(ValueError, match="seconds or a timedelta"):
        advance(duration)
