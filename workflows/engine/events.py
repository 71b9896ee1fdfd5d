"""Kept events: when one is delivered, and when it is given up."""

import time

from workflows.definition.declarations import End, Wait
from workflows.definition.graph import Kind
from workflows.engine import history
from workflows.engine.hold import Hold
from workflows.models import Event, History, Job, Trigger

Status = Event.Status


def kept(hold: Hold) -> list[Event]:
    return list(hold.rows(Event).filter(status=Status.KEPT))


def state_allows(hold: Hold, name: str, state: str) -> bool:
    declared = hold.graph.transitions.get(name)
    return declared is not None and declared.leaves(state)


def why_too_late(hold: Hold, name: str) -> str | None:
    """Why an event that the state does not allow is not worth keeping, if it is not."""
    if state_allows(hold, name, hold.state):
        return None
    if isinstance(hold.graph.states.get(hold.state), Wait | End):
        left = hold.rows(History).order_by().values_list("from_state", flat=True).distinct()
        if any(state and state_allows(hold, name, state) for state in left):
            return f"It came late: the record had moved on to {hold.state!r}."
    return _why_hopeless(hold, name)


def _why_hopeless(hold: Hold, name: str) -> str | None:
    if hold.graph.is_end(hold.state):
        ahead = hold.graph.reachable([hold.state])
        if not any(state_allows(hold, name, state) for state in ahead):
            return f"The record has ended in {hold.state!r}."
    return None


def after_move(hold: Hold, source: str) -> bool:
    """Gives up the events whose chance has passed. True if one is now to be delivered."""
    for event in kept(hold):
        if state_allows(hold, event.name, hold.state):
            continue
        if source and state_allows(hold, event.name, source):
            ignore(hold, event, f"It was still kept when the record left {source!r}.")
        elif why := _why_hopeless(hold, event.name):
            ignore(hold, event, why)
    return wake(hold)


def wake(hold: Hold, after: int = 0) -> bool:
    """Sees that a job delivers the oldest kept event that the state allows, if there is one."""
    if is_delivering(hold):
        return True
    for event in kept(hold):
        if event.pk > after and state_allows(hold, event.name, hold.state):
            hold.schedule(hold.graph.errand(Kind.EVENT), time.time(), ref=event.pk)
            return True
    return False


def is_delivering(hold: Hold) -> bool:
    return hold.rows(Job).filter(kind=Kind.EVENT, version=hold.record.state_version).exists()


def ignore(hold: Hold, event: Event, why: str) -> None:
    settle(hold, event, Status.IGNORED)
    history.note(hold, history.Entry(event.name, Trigger.IGNORED, reason=why))


def settle(hold: Hold, event: Event, status: Status) -> None:
    hold.rows(Event).filter(pk=event.pk).update(status=status)
    if status is not Status.FAILED:
        hold.rows(Job).filter(kind=Kind.EXPIRY, ref=event.pk).delete()


def keep_again(hold: Hold, event: Event) -> None:
    """An event whose transition failed gets another try, unless its time has passed."""
    if why := why_too_late(hold, event.name):
        ignore(hold, event, why)
    else:
        hold.rows(Event).filter(pk=event.pk).update(status=Status.KEPT)
        wake(hold)
