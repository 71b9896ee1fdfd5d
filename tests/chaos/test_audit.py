"""Each check of the audit passes a sound run, and reports the flaw that it is there for."""

from dataclasses import replace
from types import SimpleNamespace as Row

import pytest

from tests.chaos.audit import PROMISES, audit
from tests.chaos.evidence import Evidence, Story
from tests.chaos.plans import BOOKINGS_AT_ONCE, NOTICES
from tests.chaos.service import Request, receipt_for

FLAWS = []


def entry(source, target, version, transition, trigger="automatic", attempt=1, exception=""):
    move = {"from_state": source, "to_state": target, "version": version}
    cause = {"transition": transition, "triggered_by": trigger, "attempt": attempt}
    return Row(**move, **cause, exception=exception, error="")


def sound_booking():
    """Its charge is reset once, and goes through at the second attempt."""
    first = Request("charge", 1, pid=7, loaded=1, began=1, key="a", attempt=1, treatment="reset")
    return Story(
        number=1,
        plan={"workflow": "Booking"},
        record=Row(state="booked", state_version=4, writes=2, receipt=receipt_for("a")),
        history=[
            entry("", "reserve", 1, "start", "initial", None),
            entry("reserve", "charge", 2, "reserve"),
            entry("charge", "charge", 2, "charge", "attempt_failed", 1, "gateway.Unavailable"),
            entry("charge", "confirmation", 3, "charge", attempt=2),
            entry("confirmation", "booked", 4, "confirm", "event", None),
        ],
        writes=[
            Row(name="reserve", instance="", key="r"),
            Row(name="confirm", instance="e", key=""),
        ],
        events=[Row(key="e", status="applied")],
        requests=[first, replace(first, loaded=2, began=2, attempt=2, treatment="ok")],
        deeds=[Row(name="confirm", event="e", answer=answer) for answer in ("kept", "duplicate")],
        charges=["a"],
    )


def broken_by(flaw):
    story = sound_booking()
    evidence = Evidence([story], {"a": 3}, {}, set(), [], [], [])
    flaw(story, evidence)
    return [promise for promise, violations in audit(evidence).items() if violations]


def breaks(words):
    [promise] = [promise for promise in PROMISES if words in promise]
    return lambda flaw: FLAWS.append(pytest.param(flaw, promise, id=flaw.__name__))


@breaks("lost or stuck")
def a_missing_record(story, evidence):
    story.record = None


@breaks("lost or stuck")
def a_step_with_no_job(story, evidence):
    story.record.state = "charge"


@breaks("lost or stuck")
def a_job_that_never_runs(story, evidence):
    story.jobs.append(Row(lane="charge"))


@breaks("writes commit once")
def a_step_committed_twice(story, evidence):
    story.writes.append(Row(name="reserve", instance="", key="another"))
    story.history.append(entry("booked", "booked", 4, "reserve"))
    story.record.writes += 1


@breaks("writes commit once")
def a_move_without_its_write(story, evidence):
    del story.writes[0]


@breaks("journaled connector")
def a_call_after_the_journal(story, evidence):
    evidence.journaled["a"] = 1.5


@breaks("journaled connector")
def a_call_after_a_route_saw_the_result(story, evidence):
    story.requests.append(Request("applying", 1, 7, 1.5, 1.5, about=receipt_for("a")))


@breaks("first key")
def a_new_key_for_a_repeat(story, evidence):
    story.requests[0].key = "b"


@breaks("no key serves")
def two_records_with_one_key(story, evidence):
    evidence.stories.append(replace(sound_booking(), number=2))


@breaks("unbroken chain")
def a_gap_in_history(story, evidence):
    del story.history[3]


@breaks("unbroken chain")
def a_version_that_history_lacks(story, evidence):
    story.record.state_version += 1


@breaks("every charge")
def a_second_charge(story, evidence):
    story.charges.append("b")


@breaks("every charge")
def a_refund_of_a_success(story, evidence):
    evidence.refunds["a"] = Request("refund", 1, 7, 9, 9)


@breaks("undoes each step")
def an_abandon_that_undid_nothing(story, evidence):
    story.record.state = "abandoned"


@breaks("uses up an attempt")
def an_attempt_lost_to_an_outage(story, evidence):
    story.history[2].exception = "django.db.utils.OperationalError"


@breaks("uses up an attempt")
def an_attempt_lost_in_silence(story, evidence):
    story.history[1].attempt = 2


@breaks("an event is applied")
def an_event_applied_twice(story, evidence):
    story.writes.append(story.writes[1])


@breaks("an event is applied")
def a_kept_event_that_vanished(story, evidence):
    story.events.clear()


@breaks("operator's call")
def an_abandon_that_vanished(story, evidence):
    story.deeds.append(Row(name="abandon", event=""))


@breaks("limits hold")
def one_call_too_many_at_once(story, evidence):
    story.requests += [replace(story.requests[1], answered=2.1)] * (BOOKINGS_AT_ONCE + 1)


@breaks("limits hold")
def one_call_too_many_in_a_period(story, evidence):
    story.requests += [Request("notify", 1, 7, 5, 5, key="n")] * (NOTICES.count + 1)


def test_a_sound_run_breaks_no_promise():
    assert broken_by(lambda story, evidence: None) == []


@pytest.mark.parametrize(("flaw", "promise"), FLAWS)
def test_a_flaw_is_reported_under_its_promise(flaw, promise):
    assert promise in broken_by(flaw)
