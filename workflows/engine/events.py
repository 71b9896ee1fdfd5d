"""Kept events: when one is delivered, and when it is given up."""

import time
from collections.abc import Collection

from django.db.models import QuerySet

from workflows.definition.declarations import End, Wait
from workflows.definition.graph import Kind
from workflows.engine import history
from workflows.engine.hold import Hold
from workflows.models import Event, History, Job, Trigger

Status = Event.Status


def _kept(hold: Hold) -> QuerySet[Event]:
    return hold.rows(Event).filter(status=Status.KEPT).only("name")


def _allows(hold: Hold, name: str, states: Collection[str]) -> bool:
    """Whether any of the states is a source of the transition."""
    declared = hold.graph.transitions.get(name)
    return declared is not None and any(state and declared.leaves(state) for state in states)


def why_too_late(hold: Hold, name: str) -> str | None:
    """Why an event that the state does not allow is not worth keeping, if it is not."""
    state = hold.state
    if _allows(hold, name, [state]) or not isinstance(hold.graph.states.get(state), Wait | End):
        return None
    left = hold.rows(History).order_by().values_list("from_state", flat=True).distinct()
    if _allows(hold, name, set(left)):
        return f"It came late: the record had moved on to {state!r}."
    if hold.graph.is_end(state) and not _allows(hold, name, hold.graph.reachable([state])):
        return f"The record has ended in {state!r}."
    return None


def after_move(hold: Hold, source: str) -> bool:
    """Gives up the events whose chance has passed. True if one is now to be delivered."""
    waiting = list(_kept(hold))
    names = {event.name for event in waiting}
    reasons = {name: _why_passed(hold, name, source) for name in names}
    for event in waiting:
        if why := reasons[event.name]:
            ignore(hold, event, why)
    return wake(hold)


def _why_passed(hold: Hold, name: str, source: str) -> str | None:
    if _allows(hold, name, [source]) and not _allows(hold, name, [hold.state]):
        return f"It was still kept when the record left {source!r}."
    # While a step runs, an event may be early for the next round. At rest, it proves late.
    return why_too_late(hold, name)


def wake(hold: Hold, after: int = 0) -> bool:
    """Sees that a job delivers the oldest kept event that the state allows, if there is one."""
    if is_delivering(hold):
        return True
    names = [name for name, one in hold.graph.transitions.items() if one.leaves(hold.state)]
    allowed = _kept(hold).filter(name__in=names, pk__gt=after)
    while event := allowed.first():
        now = time.time()
        # Its expiry may be waiting for a worker.
        if not hold.rows(Job).filter(kind=Kind.EXPIRY, ref=event.pk, due__lte=now).exists():
            hold.schedule(hold.graph.errand(Kind.EVENT), now, ref=event.pk)
            return True
        ignore(hold, event, "It expired.")
    return False


def reconsider(hold: Hold) -> None:
    """Call it when the record has changed and stayed: a kept event's conditions may now hold."""
    if hold.has_events:
        wake(hold)


def is_delivering(hold: Hold) -> bool:
    return hold.rows(Job).filter(kind=Kind.EVENT, version=hold.record.state_version).exists()


def ignore(hold: Hold, event: Event, why: str) -> None:
    settle(hold, event, Status.IGNORED)
    history.note(hold, history.Entry(event.name, Trigger.IGNORED, reason=why))


def settle(hold: Hold, event: Event, status: Status) -> None:
    hold.rows(Event).filter(pk=event.pk).update(status=status)
    hold.rows(Job).filter(kind=Kind.EXPIRY, ref=event.pk).delete()


def keep_again(hold: Hold, event: Event, failed_in: int) -> None:
    """An event that failed in that visit gets another try, unless the record has left since."""
    since = hold.rows(History).filter(version__gt=failed_in).values_list("to_state", flat=True)
    for state in [*since, hold.state]:
        if not _allows(hold, event.name, [state]):
            ignore(hold, event, f"The record had moved on to {state!r} since it failed.")
            return
    hold.rows(Event).filter(pk=event.pk).update(status=Status.KEPT)
    wake(hold)
