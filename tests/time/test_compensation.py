import pytest
import time_machine
from django_fsm import TransitionNotAllowed

from tests.apps.core.script import calls, plan
from tests.apps.timing.models import DAY, Tour
from tests.support.runs import fresh
from tests.time.helpers import failures, from_now, ignored, meanwhile, setting, state
from workflows import Again, Fail, Goto, PermanentError, RetryAfter
from workflows.engine import journal
from workflows.store.jobs import JobRow
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db
ALL = ["refund", "cancel", "unreserve"]


@pytest.fixture
def tour():
    return Tour.objects.create()


def undone(tour):
    entries = tour.workflow.history.filter(reason__startswith="Undid")
    return list(entries.values_list("transition", flat=True))


def keys(name):
    return [ctx.idempotency_key for ctx in calls[name]]


def abandon(tour):
    tour.abandon()


def deliver_late_result(tour, key):
    """What a worker does when a call that it had given up on returns after all."""
    job = JobRow("timing.tour", str(tour.pk), "timing.tour/charge", "step", 0, key=key, worker=1)
    result = '{"fields": {"charge_id": "ch_late"}, "returned": null}'
    journal.write_result("default", job, result, given_up=True)


@pytest.mark.parametrize("way", ["call", "bulk", "route", "timeout", "save"])
def test_every_entry_to_abandoned_undoes_the_steps_newest_first(tour, way):
    plan("charge", Goto("abandoned") if way == "route" else None)
    drain()
    tour.refresh_from_db()
    if way == "call":
        tour.abandon()
    elif way == "bulk":
        Tour.objects.all().abandon()
    elif way == "save":
        tour.state = "abandoned"
        tour.save()
    advance(DAY if way == "timeout" else 0)
    assert (undone(tour), tour.workflow.status) == (ALL, "abandoned")
    (refund,) = calls["refund"]
    assert (refund.original_key, refund.result) == (*keys("charge"), {"charge_id": tour.charge_id})
    assert len({key for name in calls for key in keys(name)}) == sum(map(len, calls.values()))
    assert not tour.workflow.jobs


def test_a_step_that_rolled_back_or_was_refused_is_not_undone(tour):
    plan("reserve", OSError())
    drain()
    tour.abandon()
    plan("charge", PermanentError("declined"))
    declined = Tour.objects.create()
    drain()
    declined.abandon()
    drain()
    assert (undone(tour), undone(declined)) == ([], ALL[1:])


def test_a_call_whose_outcome_is_unknown_is_undone_with_no_result(tour):
    plan("charge", TimeoutError(), PermanentError("declined"))
    advance(10)
    tour.abandon()
    drain()
    assert [(ctx.original_key, ctx.result) for ctx in calls["refund"]] == [
        (keys("charge")[0], None)
    ]


def test_compensation_waits_for_a_call_in_flight_and_gets_its_result(tour):
    ran = []
    plan("charge", meanwhile(lambda copy: (copy.abandon(), ran.append(drain()))))
    drain()
    assert (ran, undone(tour), failures(tour)) == ([0], ALL, [])
    assert calls["refund"][0].result["charge_id"].startswith("ch_")
    assert (state(tour), fresh(tour).charge_id) == ("abandoned", "")
    assert ignored(tour) == [("charge", "Its result came late.")]


@pytest.mark.parametrize(
    ("error", "expected"),
    [(TimeoutError(), ALL), (PermanentError(), ALL[1:]), (RetryAfter(1), ALL[1:])],
)
def test_a_call_in_flight_that_raises_is_undone_if_it_may_have_happened(tour, error, expected):
    plan("charge", meanwhile(abandon, then=error))
    advance(DAY)
    assert (undone(tour), len(calls["charge"]), failures(tour)) == (expected, 1, [])


def test_a_call_in_flight_whose_worker_dies_is_undone_and_not_repeated(tour):
    plan("charge", meanwhile(abandon))
    drain(crash_after="charge")
    assert (undone(tour), len(calls["charge"]), calls["refund"][0].result) == (ALL, 1, None)


def test_a_late_result_that_is_not_compensated_is_in_the_inbox(tour):
    plan("charge", meanwhile(lambda copy: copy.abandon(compensate=False)))
    drain()
    assert (undone(tour), failures(tour)) == ([], [("unapplied", "charge")])
    with pytest.raises(TransitionNotAllowed, match="Dismiss it instead"):
        tour.retry()
    tour.workflow.dismiss()
    assert tour.workflow.status == "abandoned"


def test_a_result_that_a_timeout_has_overtaken_is_in_the_inbox(tour):
    def time_out(_copy):
        with time_machine.travel(from_now(hours=2)):
            drain()

    plan("charge", meanwhile(time_out))
    drain()
    assert (state(tour), failures(tour)) == ("lapsed", [("unapplied", "charge")])
    tour.reopen()
    drain()
    assert (state(tour), failures(tour), len(calls["charge"])) == ("ready", [], 1)


@pytest.mark.parametrize("comes", ["before", "during", "after"])
def test_a_result_that_its_compensation_did_not_see_is_in_the_inbox(tour, comes):
    plan("charge", TimeoutError())
    drain()
    tour.abandon()
    (key,) = keys("charge")
    if comes == "before":
        deliver_late_result(tour, key)
    elif comes == "during":
        plan("refund", meanwhile(lambda copy: deliver_late_result(copy, key)))
    drain()
    if comes == "after":
        deliver_late_result(tour, key)
        drain()
    assert undone(tour) == ALL
    if comes == "before":
        assert (calls["refund"][0].result, failures(tour)) == ({"charge_id": "ch_late"}, [])
    else:
        assert "had already run without that result" in tour.workflow.failure.message


def test_a_step_visited_twice_is_undone_twice(tour):
    drain()
    tour.recharge()
    drain()
    tour.abandon()
    drain()
    assert [ctx.original_key for ctx in calls["refund"]] == keys("charge")[::-1]
    assert undone(tour) == ["refund", *ALL]


def test_a_step_that_polled_is_undone_once_with_all_that_its_polls_set(tour):
    plan("book", setting(Again(), ref="r1"), *[Again()] * 59)
    advance(DAY)
    assert (state(tour), undone(tour)) == ("abandoned", ALL[1:])
    assert calls["cancel"][0].result == {"ref": "r1"}
    assert calls["cancel"][0].original_key == keys("book")[-1]


def test_earlier_polls_are_undone_although_the_one_in_flight_is_refused(tour):
    plan("book", setting(Again(), ref="r1"), meanwhile(abandon, then=RetryAfter(5)))
    advance(DAY)
    assert undone(tour) == ALL[1:]
    assert calls["cancel"][0].original_key == keys("book")[0]


def test_a_compensation_is_retried_under_its_steps_policy_and_one_key(tour):
    plan("refund", OSError("down"))
    drain()
    tour.abandon()
    drain(crash_after="cancel")
    assert (tour.workflow.attempt, str(tour.workflow.error), undone(tour)) == (2, "down", [])
    advance(10, crash_after="cancel")
    assert undone(tour) == ALL
    assert [len(keys(name)) for name in ALL] == [2, 2, 1]
    assert [len(set(keys(name))) for name in ALL] == [1, 1, 1]


@pytest.mark.parametrize(("outcomes", "distinct"), [([OSError()] * 2, 1), ([Fail("no")], 2)])
def test_a_compensation_that_gives_up_holds_the_rest_until_it_is_retried(tour, outcomes, distinct):
    plan("refund", *outcomes)
    drain()
    tour.abandon()
    advance(DAY)
    assert (failures(tour), undone(tour)) == ([("compensation", "refund")], [])
    tour.retry()
    drain()
    assert (state(tour), undone(tour), len(set(keys("refund")))) == ("abandoned", ALL, distinct)


def test_a_skipped_compensation_is_never_run_again(tour):
    plan("refund", PermanentError("refund it by hand"))
    drain()
    tour.abandon()
    drain()
    tour.workflow.dismiss()
    drain()
    assert (undone(tour), tour.workflow.status) == (ALL[1:], "abandoned")
    tour.reopen()
    drain()
    tour.abandon()
    drain()
    assert [ctx.original_key for ctx in calls["refund"]] == keys("charge")


def test_a_record_reopens_only_once_its_steps_are_undone_and_then_has_new_keys(tour):
    plan("charge", TimeoutError())
    drain()
    tour.abandon()
    with pytest.raises(TransitionNotAllowed, match="still to be undone"):
        tour.reopen()
    assert tour.workflow.send("reopen") == "kept"
    drain()
    assert (state(tour), len(set(keys("charge")))) == ("ready", 2)
    tour.abandon()
    drain()
    assert undone(tour) == [*ALL, "refund"]


def test_what_one_abandon_left_standing_the_next_undoes(tour):
    plan("charge", TimeoutError())
    drain()
    tour.abandon(compensate=False)
    assert drain() == 0
    tour.reopen()
    drain()
    assert len(set(keys("charge"))) == 1
    tour.abandon()
    drain()
    assert undone(tour) == ALL


def test_deleting_a_record_while_it_is_undone_leaves_nothing_behind(tour):
    plan("refund", meanwhile(lambda copy: copy.delete()))
    drain()
    tour.abandon()
    drain()
    assert (calls["cancel"], tour.workflow.jobs.count(), failures(tour)) == ([], 0, [])
