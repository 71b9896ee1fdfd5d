from decimal import Decimal

import pytest
import time_machine
from asgiref.sync import async_to_sync
from django.db import transaction

from tests.apps.core.script import calls, plan
from tests.apps.timing.models import DAY, HOUR, Parcel
from tests.support.runs import fresh, path
from tests.time.helpers import failures, from_now, ignored, meanwhile, setting, state
from workflows import Again, Ignore, RetryAfter
from workflows.exceptions import WorkflowError
from workflows.operations import sending
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


@pytest.fixture
def parcel():
    return Parcel.objects.create()


def test_an_event_that_the_state_allows_is_applied_at_once(parcel):
    drain()
    assert async_to_sync(parcel.workflow.asend)("arrive") == "applied"
    assert parcel.state == "unload"
    assert path(parcel)[-1] == ("unload", "event")


def test_early_events_are_applied_in_order_through_self_loops(parcel):
    for name, place in [("scan", "a"), ("reroute", "b"), ("reroute", "c"), ("scan", "d")]:
        assert parcel.workflow.send(name, place=place) == "kept"
    parcel.workflow.send("arrive")
    parcel.workflow.send("scan", place="too late")
    drain()
    assert (state(parcel), fresh(parcel).scans) == ("delivered", ["a", "b", "c", "d"])
    assert ignored(parcel) == [("scan", "It was still kept when the record left 'transit'.")]


def test_a_new_event_does_not_overtake_one_that_was_kept(parcel):
    parcel.workflow.send("scan", place="first")
    drain(until="transit")
    assert fresh(parcel).scans == []
    assert parcel.workflow.send("scan", place="second") == "kept"
    drain()
    assert fresh(parcel).scans == ["first", "second"]


def test_an_event_that_arrives_during_the_call_is_kept_for_its_state(parcel):
    plan("dispatch", meanwhile(lambda copy: copy.workflow.send("arrive")))
    drain()
    assert state(parcel) == "delivered"


def test_a_repeated_key_does_nothing_whatever_became_of_the_first(parcel):
    send = parcel.workflow.send
    assert [send("scan", key=7, place="a"), send("scan", key="7", place="b")] == [
        "kept",
        "duplicate",
    ]
    drain()
    assert send("scan", key="7", place="c") == "duplicate"
    assert fresh(parcel).scans == ["a"]
    assert Parcel.objects.create().workflow.send("arrive", key="7") == "kept"


def test_an_event_is_rolled_back_with_its_caller(parcel):
    with transaction.atomic():
        parcel.workflow.send("arrive", key="k")
        transaction.set_rollback(True)
    assert parcel.workflow.send("arrive", key="k") == "kept"


def test_a_late_event_is_ignored_and_never_acts_on_a_later_visit(parcel):
    advance(DAY)
    assert parcel.workflow.send("arrive") == "ignored"
    parcel.resend()
    drain()
    assert state(parcel) == "transit"
    assert ignored(parcel) == [("arrive", "It came late: the record had moved on to 'depot'.")]


def test_an_event_kept_during_a_step_proves_late_when_the_record_rests_elsewhere(parcel):
    drain()
    parcel.arrive()
    assert parcel.workflow.send("arrive") == "kept"
    parcel.divert()
    parcel.resend()
    drain()
    assert state(parcel) == "transit"
    assert [name for name, _ in ignored(parcel)] == ["arrive"]


def test_an_event_is_early_again_while_a_step_leads_back_to_its_state(parcel):
    advance(DAY)
    parcel.resend()
    assert parcel.workflow.send("arrive") == "kept"
    drain()
    assert state(parcel) == "delivered"


def test_a_kept_event_is_given_up_when_the_record_ends(parcel):
    parcel.workflow.send("arrive", expires=DAY)
    parcel.abandon()
    assert ignored(parcel) == [("arrive", "The record has ended in 'abandoned'.")]
    assert not parcel.workflow.jobs


def test_a_kept_event_goes_before_the_step_of_its_state(parcel):
    parcel.workflow.send("divert")
    parcel.workflow.send("arrive")
    drain()
    assert (state(parcel), calls["unload"]) == ("depot", [])


def test_an_event_ends_the_retries_of_the_step_that_it_leaves():
    plan("unload", OSError())
    parcel = Parcel.objects.create(state="unload")
    drain()
    assert parcel.workflow.send("divert") == "applied"
    assert advance(DAY) == 0


def test_an_event_expires(parcel):
    plan("dispatch", RetryAfter(HOUR))
    parcel.workflow.send("arrive", expires=60)
    parcel.workflow.send("scan", expires=from_now(hours=2), place="a")
    assert parcel.workflow.send("arrive", expires=from_now(hours=-1)) == "ignored"
    advance(3 * HOUR)
    assert (state(parcel), fresh(parcel).scans) == ("transit", ["a"])
    assert ignored(parcel) == [("arrive", "It had expired."), ("arrive", "It expired.")]


def test_an_expired_event_is_not_applied_although_no_worker_saw_it_expire(parcel):
    drain()
    parcel.workflow.send("divert", expires=60)
    with time_machine.travel(from_now(minutes=5)):
        parcel.arrive()
        drain()
    assert (state(parcel), ignored(parcel)) == ("delivered", [("divert", "It expired.")])


def test_an_event_whose_condition_fails_blocks_no_other_and_waits_for_an_action(parcel):
    parcel.workflow.send("release")
    parcel.workflow.send("scan", place="a")
    drain()
    assert (state(parcel), fresh(parcel).scans) == ("transit", ["a"])
    plan("examine", setting(cleared=True))
    advance(HOUR)
    assert path(parcel)[-1] == ("depot", "event")


def test_a_poll_may_make_a_kept_events_condition_hold():
    plan("unload", setting(Again(), cleared=True))
    parcel = Parcel.objects.create(state="unload")
    assert parcel.workflow.send("release") == "kept"
    drain()
    assert state(parcel) == "depot"


@pytest.mark.parametrize("early", [True, False])
def test_a_method_that_raises_ignore_drops_the_event_and_its_writes(parcel, early):
    plan("scan", Ignore("not ours"))
    if not early:
        drain()
    assert parcel.workflow.send("scan", key="k", place="a") == ("kept" if early else "ignored")
    drain()
    parcel.save()
    assert (fresh(parcel).scans, ignored(parcel)) == ([], [("scan", "not ours")])
    assert parcel.workflow.send("scan", key="k", place="a") == "duplicate"


def test_an_error_reaches_the_sender_who_can_send_again(parcel):
    plan("arrive", OSError("down"))
    drain()
    with pytest.raises(OSError, match="down"):
        parcel.workflow.send("arrive", key="k")
    assert parcel.workflow.send("arrive", key="k") == "applied"


@pytest.mark.parametrize("error", [OSError("down"), RetryAfter(HOUR)])
def test_a_kept_event_that_raises_opens_a_failure_and_blocks_no_other(parcel, error):
    plan("scan", error)
    parcel.workflow.send("scan", place="a")
    parcel.workflow.send("scan", place="b")
    drain()
    assert (failures(parcel), fresh(parcel).scans) == ([("event", "scan")], ["b"])
    parcel.retry()
    drain()
    assert (failures(parcel), fresh(parcel).scans) == ([], ["b", "a"])


def test_a_failed_event_can_be_dismissed_and_does_not_hold_up_the_step(parcel):
    plan("divert", OSError("down"))
    parcel.workflow.send("divert", expires=DAY)
    parcel.workflow.send("arrive")
    drain()
    assert (state(parcel), parcel.workflow.status) == ("delivered", "failed")
    parcel.workflow.dismiss()
    assert (parcel.workflow.status, parcel.workflow.jobs.count()) == ("completed", 0)


@pytest.mark.parametrize("back_already", [True, False])
def test_retrying_a_failed_event_does_not_let_it_act_on_a_later_visit(parcel, back_already):
    plan("arrive", OSError("down"))
    parcel.workflow.send("arrive")
    advance(DAY)
    parcel.resend()
    if back_already:
        drain()
    parcel.retry()
    drain()
    assert (state(parcel), failures(parcel), len(ignored(parcel))) == ("transit", [], 1)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        (" Arive", {}, WorkflowError, "Did you mean 'arrive'"),
        ("scan", {}, TypeError, "do not fit timing.Parcel.scan"),
        ("scan", {"place": Decimal(1)}, TypeError, "must be JSON"),
        ("scan", {"place": float("nan")}, TypeError, "must be JSON"),
        ("scan", {"place": "x" * 65_536}, ValueError, "may be 65,536 bytes"),
        ("arrive", {"key": ""}, ValueError, "1 to 255 printable"),
        ("arrive", {"key": "a\0"}, ValueError, "1 to 255 printable"),
        ("arrive", {"expires": "soon"}, ValueError, "expires= takes"),
    ],
)
def test_an_event_that_could_never_run_is_refused_at_once(parcel, name, options, error, message):
    with pytest.raises(error, match=message):
        parcel.workflow.send(name, **options)
    assert not parcel.workflow.events


def test_any_text_survives_being_kept(parcel):
    plan("scan", lambda record: record.scans.clear())
    parcel.workflow.send("scan", place="\0\ud800<é>")
    drain()
    assert calls["scan"] == ["\0\ud800<é>"]


def test_a_record_keeps_only_so_many_events(parcel, monkeypatch):
    monkeypatch.setattr(sending, "MOST_KEPT", 2)
    parcel.workflow.send("arrive")
    parcel.workflow.send("arrive")
    with pytest.raises(WorkflowError, match="already has 2 kept events"):
        parcel.workflow.send("arrive")
