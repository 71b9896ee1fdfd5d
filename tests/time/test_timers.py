from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.db.models import F
from django.utils import timezone

from tests.apps.core.script import calls, plan
from tests.apps.timing.models import DAY, HOUR, Memo
from tests.support.runs import fresh, path
from tests.time.helpers import failures, from_now, meanwhile, setting, state
from workflows import Again, Fail, PermanentError, RetryAfter
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def test_a_timeout_moves_the_record_at_its_time_and_no_sooner():
    memo = Memo.objects.create()
    advance(3 * DAY - 60)
    assert state(memo) == "pending"
    advance(60)
    assert path(memo)[-1] == ("expired", "timeout")
    assert not memo.workflow.jobs


def test_a_beat_that_falls_on_the_timeout_is_not_run():
    Memo.objects.bulk_create(Memo() for _ in range(5))
    advance(10 * DAY)
    assert sorted(ctx.polls for ctx in calls["remind"]) == [0] * 5 + [1] * 5


def test_leaving_cancels_the_timers():
    memo = Memo.objects.create()
    memo.sign()
    assert advance(10 * DAY) == 0


def test_a_self_loop_starts_the_timers_afresh():
    memo = Memo.objects.create()
    advance(2.5 * DAY)
    memo.restart()
    advance(2.5 * DAY)
    assert state(memo) == "pending"
    assert [ctx.polls for ctx in calls["remind"]] == [0, 1, 0, 1]
    advance(0.5 * DAY)
    assert state(memo) == "expired"


def test_after_an_outage_the_reminder_goes_once_at_most_and_the_record_expires():
    memos = Memo.objects.bulk_create(Memo() for _ in range(6))
    with time_machine.travel(from_now(days=10)):
        drain()
    assert {state(memo) for memo in memos} == {"expired"}
    assert all(memo.workflow.history.filter(transition="remind").count() <= 1 for memo in memos)


def test_after_an_outage_the_earliest_timeout_decides_where_the_record_goes():
    early = Memo.objects.bulk_create(Memo(state="forked") for _ in range(3))
    for memo in early:  # As when a worker has found the record locked, and stepped back.
        memo.workflow.jobs.filter(lane__endswith="expired").update(due=F("due") + 5 * DAY)
    with time_machine.travel(from_now(days=10)):
        drain()
    assert {state(memo) for memo in early} == {"expired"}


def test_missed_beats_are_not_made_up():
    Memo.objects.create(state="pestering")
    with time_machine.travel(from_now(days=1)):
        drain()
        advance(HOUR - 60)
        assert len(calls["remind"]) == 1
        advance(60)
    assert len(calls["remind"]) == 2


def test_beats_end_after_their_duration_each_under_its_own_key():
    memo = Memo.objects.create(state="nagging")
    advance(DAY)
    assert len({ctx.idempotency_key for ctx in calls["remind"]}) == len(calls["remind"]) == 3
    assert (memo.workflow.status, memo.workflow.next_run_at) == ("waiting", None)


def test_a_retried_beat_does_not_shift_the_later_ones():
    plan("remind", OSError())
    Memo.objects.create(state="nagging")
    advance(3 * HOUR)
    assert [(ctx.polls, ctx.attempt) for ctx in calls["remind"]] == [(0, 1), (0, 2), (1, 1), (2, 1)]


def test_beats_end_when_their_condition_holds():
    plan("remind", None, setting(note="enough"))
    memo = Memo.objects.create(state="pestering")
    advance(DAY)
    assert len(calls["remind"]) == 2
    assert not memo.workflow.jobs


@pytest.mark.parametrize(("start", "action"), [("nagging", "remind"), ("mailing", "mail")])
def test_an_action_that_gives_up_can_be_retried_under_its_key(start, action):
    plan(action, None, OSError("down"), OSError("down"))
    memo = Memo.objects.create(state=start)
    advance(2 * HOUR + 60)
    assert (state(memo), memo.workflow.status) == (start, "failed")
    assert failures(memo) == [("timer", action)]
    assert memo.workflow.failure.outcome_unknown == (action == "mail")
    memo.retry()
    drain()
    assert memo.workflow.status == "waiting"
    assert [(ctx.polls, ctx.attempt) for ctx in calls[action][1:]] == [(1, 1), (1, 2), (1, 1)]
    assert len({ctx.idempotency_key for ctx in calls[action][1:]}) == 1


def test_dismissing_a_beat_goes_on_with_the_next():
    plan("mail", None, PermanentError("no address"))
    memo = Memo.objects.create(state="mailing")
    advance(DAY)
    assert len(calls["mail"]) == 2
    memo.workflow.dismiss()
    advance(HOUR)
    assert [ctx.polls for ctx in calls["mail"]] == [0, 1, 2]
    assert memo.workflow.status == "waiting"


def test_dismissing_a_beat_after_the_last_one_was_due_starts_no_more():
    plan("remind", PermanentError("no address"))
    memo = Memo.objects.create(state="nagging")
    advance(DAY)
    memo.workflow.dismiss()
    assert advance(DAY) == 0


def test_a_timers_failure_stops_no_other_timer_and_ends_with_the_visit():
    plan("remind", PermanentError("no address"))
    memo = Memo.objects.create()
    advance(3 * DAY)
    assert (state(memo), failures(memo)) == ("expired", [])


def test_an_action_may_fail_the_record_and_a_retry_returns_to_its_state():
    plan("remind", Fail("ignored for too long"))
    memo = Memo.objects.create()
    advance(DAY)
    assert (state(memo), str(memo.workflow.error)) == ("failed", "ignored for too long")
    memo.retry()
    assert memo.state == "pending"


def test_a_retry_returns_to_the_step_even_if_the_reviews_timer_failed_the_record():
    plan("draft", PermanentError("bad"))
    plan("remind", Fail("nobody looked"))
    memo = Memo.objects.create(state="draft")
    advance(DAY)
    assert state(memo) == "failed"
    memo.retry()
    assert memo.state == "draft"


def test_a_connector_action_is_repeated_under_its_key_after_a_crash():
    plan("mail", None, setting(note="mailed"))
    memo = Memo.objects.create(state="mailing")
    advance(HOUR, crash_after="mail")
    assert len({ctx.idempotency_key for ctx in calls["mail"]}) == 1
    assert fresh(memo).note == "mailed"


def test_the_result_of_an_action_whose_record_has_left_is_in_the_inbox():
    plan("mail", meanwhile(lambda memo: memo.sign()))
    memo = Memo.objects.create(state="mailing")
    advance(DAY)
    assert (state(memo), failures(memo)) == ("signed", [("unapplied", "mail")])
    memo.workflow.dismiss()
    assert (memo.workflow.status, len(calls["mail"])) == ("completed", 1)


def test_endless_beats_keep_history_and_the_journal_bounded():
    plan("mail", *[OSError(), None] * 130)
    memo = Memo.objects.create(state="mailing")
    advance(130 * HOUR + 60)
    assert len(calls["mail"]) == 260
    assert memo.workflow.history.count() == 201
    assert memo.workflow.executions.count() == 1


def by_save(memo, when):
    memo.deadline = when
    memo.save()


def by_named_save(memo, when):
    memo.deadline = when
    memo.save(update_fields=["deadline"])


def by_update(memo, when):
    Memo.objects.filter(deadline=memo.deadline).update(deadline=when)


def by_bulk_update(memo, when):
    memo.deadline = when
    Memo.objects.bulk_update([memo], ["deadline"])


def by_text(memo, when):
    by_save(memo, when and when.isoformat())


def by_a_call(memo, when):
    memo.deadline = when
    memo.extend(0) if when else memo.workflow.send("restart")


@pytest.mark.parametrize(
    "change", [by_save, by_named_save, by_update, by_bulk_update, by_text, by_a_call]
)
@pytest.mark.parametrize(("old", "new"), [(5, 2), (2, 5), (None, 2), (2, None)])
def test_changing_the_field_moves_the_deadline(change, old, new):
    memo = Memo.objects.create(state="dated", deadline=old and from_now(hours=old))
    change(memo, new and from_now(hours=new))
    advance((new or 20) * HOUR - 60)
    assert state(memo) == "dated"
    advance(60)
    assert state(memo) == ("expired" if new else "dated")


def test_an_expression_a_transition_and_an_action_move_the_deadline():
    memo = Memo.objects.create(state="dated", deadline=from_now(hours=1))
    Memo.objects.update(deadline=F("deadline") + timedelta(hours=1))
    memo.extend(days=5)
    assert memo.workflow.jobs.get(lane__endswith="expired").due_at == memo.deadline
    plan("remind", lambda memo: setattr(memo, "deadline", from_now(hours=1)))
    advance(DAY + HOUR)
    assert state(memo) == "expired"


def test_a_step_sets_the_next_states_deadline_and_a_poll_moves_its_own():
    plan("draft", setting(deadline=from_now(hours=2)))
    passed = Memo.objects.create(state="draft")
    drain()
    plan("draft", setting(Again(), deadline=from_now(seconds=30)))
    polled = Memo.objects.create(state="draft")
    advance(30)
    assert (state(passed), state(polled)) == ("dated", "expired")
    advance(2 * HOUR)
    assert state(passed) == "expired"


def test_a_deadline_that_sql_has_put_off_is_read_again_before_it_fires():
    memo = Memo.objects.create(state="dated", deadline=from_now(hours=1))
    with connection.cursor() as cursor:
        cursor.execute("UPDATE timing_memo SET deadline = NULL")
    advance(5 * HOUR)
    assert state(memo) == "dated"
    by_save(memo, from_now(days=-1))
    drain()
    assert state(memo) == "expired"


def test_a_deadlines_action_fires_once_a_visit_and_is_seen_through():
    plan("remind", OSError())
    memo = Memo.objects.create(state="alarmed", deadline=from_now(hours=1))
    advance(HOUR)
    by_save(memo, from_now(hours=5))
    advance(10)
    assert [ctx.attempt for ctx in calls["remind"]] == [1, 2]
    by_save(memo, from_now(hours=1))
    assert advance(DAY) == 0


def test_deadlines_work_without_time_zones(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    memo = Memo.objects.create(state="dated", deadline=timezone.now() + timedelta(hours=1))
    advance(HOUR - 60)
    assert state(memo) == "dated"
    advance(60)
    assert state(memo) == "expired"


@pytest.mark.parametrize("error", [OSError("down"), RetryAfter(60)])
def test_a_timeout_on_a_step_ends_its_retries(error):
    plan("draft", *[error] * 10)
    memo = Memo.objects.create(state="draft", deadline=from_now(seconds=150))
    advance(DAY)
    assert (state(memo), len(calls["draft"])) == ("expired", 3)


def test_a_timeout_into_review_shows_the_steps_last_error():
    plan("draft", *[OSError("down")] * 61)
    memo = Memo.objects.create(state="draft")
    advance(HOUR)
    assert (state(memo), str(memo.workflow.error)) == ("failed", "down")


def test_a_timeout_is_the_way_out_when_no_route_matches():
    memo = Memo.objects.create(state="sort")
    drain()
    assert failures(memo) == [("stuck", "sort")]
    advance(60)
    assert (state(memo), failures(memo)) == ("expired", [])
