from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import time_machine
from django.db import connection, transaction
from django.db.models import F

from tests.apps.core.script import calls, plan
from tests.apps.timing.models import DAY, Grain, Sms, Voicemail
from tests.support.runs import claim
from tests.support.waiting import wait_until
from tests.time.helpers import from_now, meanwhile, state
from workflows.engine import limits
from workflows.engine.picker import Picker
from workflows.models import History, Job
from workflows.operations.pauses import pause, resume
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def create(model, count, **fields):
    return model.objects.bulk_create(model(**fields) for _ in range(count))


def moves():
    """What each job since the start did, in order."""
    entries = History.objects.exclude(triggered_by="initial")
    return list(entries.values_list("transition", flat=True))


def test_a_rate_holds_work_back_with_no_attempt_used_and_no_other_step_blocked():
    messages = create(Sms, 5)
    other = Sms.objects.create(state="log")
    advance(55)
    assert (len(calls["text"]), state(other)) == (2, "sent")
    assert (messages[-1].workflow.status, messages[-1].workflow.history.count()) == ("running", 1)
    advance(5)
    assert len(calls["text"]) == 4
    advance(60)
    assert [ctx.attempt for ctx in calls["text"]] == [1] * 5


def test_steps_that_give_one_name_share_the_rate_and_both_get_on():
    create(Sms, 4)
    create(Voicemail, 4)
    advance(60)
    assert (len(calls["text"]), len(calls["dial"])) == (2, 2)


def test_a_backlog_does_not_take_all_of_a_shared_rate():
    create(Sms, 50)
    create(Voicemail, 5)
    picker, served = Picker("default", 1, lambda task: True), []
    with time_machine.travel(from_now(seconds=1), tick=False) as traveller:
        picker.survey()
        # Staggered starts, so that the rate has room for one at a time.
        served.append(picker.claim().state)
        for _ in range(9):
            traveller.shift(33)
            served += [job.state for job in iter(picker.claim, None)]
    assert (served.count("text"), served.count("dial")) == (5, 5)


@pytest.mark.parametrize(
    ("earlier_calls", "crashes", "wait"),
    [([], 0, 65), ([2] * 19, 0, 65), ([2] * 20, 0, 60.5), ([2] * 20 + [0], 0, 65), ([], 1, 80)],
)
def test_a_call_that_has_not_ended_may_yet_be_on_its_way(monkeypatch, earlier_calls, crashes, wait):
    monkeypatch.setattr(limits, "_slow_calls", Counter())
    with time_machine.travel(from_now(), tick=False) as traveller:
        for seconds in earlier_calls:
            plan("dial", lambda record, seconds=seconds: traveller.shift(seconds))
            Voicemail.objects.create()
            drain()
            traveller.shift(100)
        create(Voicemail, 3)
        Job.objects.update(crashes=crashes)
        assert claim() and claim()
        traveller.shift(wait - 0.1)
        assert claim() is None
        traveller.shift(0.2)
        assert claim()


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_concurrency_holds_in_a_project_that_runs_at_repeatable_read():
    def claim_at_repeatable_read():
        try:
            connection.ensure_connection()
            connection.connection.isolation_level = 3
            return claim(worker=2)
        finally:
            connection.close()

    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
            return cursor.fetchone()

    create(Sms, 2, state="single")
    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        assert claim()
        second = pool.submit(claim_at_repeatable_read)
        wait_until(is_waiting)
    assert second.result() is None


def test_failed_calls_and_compensations_count_against_the_rate():
    plan("text", TimeoutError())
    messages = create(Sms, 2)
    drain()
    for message in messages:
        message.abandon()
    advance(55)
    assert calls["recall"] == []
    advance(5)
    assert len(calls["recall"]) == 2


def test_a_call_in_flight_holds_its_slot_even_after_its_record_has_left():
    seen = []

    def look(sms):
        sms.abandon()
        other = Sms.objects.create(state="log")
        drain()
        seen.append((len(calls["single"]), state(other)))

    plan("single", meanwhile(look))
    create(Sms, 2, state="single")
    drain()
    assert seen == [(1, "single")]
    assert [ctx.attempt for ctx in calls["single"]] == [1] * 3


def test_a_higher_priority_runs_first():
    create(Sms, 3, state="log")
    create(Sms, 3, state="urgent")
    drain(until="single")
    assert moves() == ["urgent"] * 3 + ["log", "urgent"] * 3


def test_a_paused_step_uses_no_attempts_and_blocks_neither_other_steps_nor_timers():
    graph = Sms._workflow_graph
    pause(graph, "text", "default")
    held, other = Sms.objects.create(), Sms.objects.create(state="log")
    advance(2 * DAY)
    assert (state(held), held.workflow.attempt, state(other)) == ("text", 1, "done")
    resume(graph, "text", "default")
    drain()
    assert (state(held), [ctx.attempt for ctx in calls["text"]]) == ("sent", [1])


def test_a_pause_holds_the_steps_compensation_too():
    sms = Sms.objects.create()
    drain()
    pause(Sms._workflow_graph, "text", "default")
    sms.abandon()
    assert advance(DAY) == 0
    resume(Sms._workflow_graph, "text", "default")
    drain()
    assert len(calls["recall"]) == 1


def test_an_urgent_backlog_starves_neither_another_workflow_nor_due_timers():
    create(Grain, 100)
    create(Sms, 2, state="log")
    create(Sms, 3, state="sent")
    Job.objects.filter(kind="timer").update(due=F("due") - DAY)
    drain(until="urgent")
    assert moves()[:3] == ["timeout"] * 3
    assert moves()[:24].count("log") == 2


def test_a_backlog_of_timers_does_not_starve_steps():
    create(Sms, 100, state="sent")
    Job.objects.update(due=F("due") - DAY)
    create(Grain, 2)
    drain()
    assert moves()[:20].count("grind") == 2
