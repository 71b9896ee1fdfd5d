"""`record.workflow.send(...)`."""

import difflib
import json
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from workflows.definition.graph import Kind
from workflows.durations import Duration, is_duration, seconds
from workflows.engine import events, transitions
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.exceptions import Ignore, WorkflowError
from workflows.models import Event, Trigger
from workflows.models.handle import Delivery
from workflows.operations.calling import calling

ARGUMENTS_LIMIT = 64 * 1024
KEY_LIMIT = 255
MOST_KEPT = 1000


def send(
    record: Any,
    name: str,
    key: object,
    expires: Duration | datetime | None,
    arguments: Mapping[str, Any],
) -> Delivery:
    event = Event(name=str(name), key=_key(key), arguments=_encode(arguments))
    deadline = _deadline(expires)
    try:
        with calling(record) as hold:
            return _receive(hold, event, deadline)
    except Ignore as ignored:
        # What the method wrote before it raised has been rolled back, the event's row with it.
        with calling(record) as hold:
            return _receive(hold, event, deadline, str(ignored) or "Its transition raised Ignore.")


def _receive(
    hold: Hold, event: Event, deadline: float | None, why_not: str | None = None
) -> Delivery:
    arguments = json.loads(event.arguments)
    _require_fit(hold, event.name, arguments)
    if event.key and hold.rows(Event).filter(key=event.key).exists():
        return "duplicate"
    if deadline is not None and deadline < time.time() - 1:
        why_not = "It had expired."
    started = hold.record.state_version
    why_not = why_not or (events.why_too_late(hold, event.name) if started else None)
    # Events that were kept for this state go first.
    in_turn = started and not (hold.has_events and events.is_delivering(hold))
    if not why_not and in_turn and not transitions.refusal(hold, event.name):
        _store(hold, event, Event.Status.APPLIED)
        transitions.run(hold, Entry(event.name, Trigger.EVENT), (), arguments)
        return "applied"
    hold.record.save(using=hold.db)
    if why_not:
        _store(hold, event, Event.Status.IGNORED)
        events.ignore(hold, event, why_not)
        return "ignored"
    if hold.has_events and hold.rows(Event).filter(status=Event.Status.KEPT).count() >= MOST_KEPT:
        raise WorkflowError(f"{hold} already has {MOST_KEPT:,} kept events, and takes no more.")
    _store(hold, event, Event.Status.KEPT)
    if deadline is not None:
        hold.schedule(hold.graph.errand(Kind.EXPIRY), deadline, ref=event.pk)
    return "kept"


def _store(hold: Hold, event: Event, status: Event.Status) -> None:
    event.pk, event.model, event.record, event.status = None, hold.graph.label, hold.key, status
    event.save(using=hold.db, force_insert=True)


def _require_fit(hold: Hold, name: str, arguments: Mapping[str, Any]) -> None:
    """So that an event which could never run is refused now, and not when it is delivered."""
    label, known = hold.graph.model._meta.label, hold.graph.transitions
    if name not in known:
        near = difflib.get_close_matches(name.strip().lower(), known, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(known) or 'none'}."
        raise WorkflowError(f"{label} has no transition {name!r} for an event to run. {hint}")
    method = known[name].method
    try:
        given = {**transitions.extras(method, None, ""), **arguments}
        transitions.signature(method).bind(hold.record, **given)
    except TypeError as error:
        raise TypeError(f"The event's arguments do not fit {label}.{name}: {error}.") from None


def _key(key: object) -> str:
    text = "" if key is None else str(key)
    if key is not None and not (0 < len(text) <= KEY_LIMIT and text.isprintable()):
        raise ValueError(
            f"An event's key is 1 to {KEY_LIMIT} printable characters, not {text[:80]!r}."
        )
    return text


def _encode(arguments: Mapping[str, Any]) -> str:
    try:
        text = json.dumps(arguments, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(
            f"An event's arguments must be JSON, as it may be kept: {error}. "
            f"Send a Decimal, a date or a record's id as text."
        ) from None
    if len(text) > ARGUMENTS_LIMIT:
        raise ValueError(
            f"An event's arguments may be {ARGUMENTS_LIMIT:,} bytes of JSON, not {len(text):,}. "
            f"Store the payload in a row of its own, and send that row's id."
        )
    return text


def _deadline(expires: Duration | datetime | None) -> float | None:
    if expires is None:
        return None
    if isinstance(expires, datetime):
        return expires.timestamp()
    if not is_duration(expires):
        raise ValueError(f"expires= takes seconds, a timedelta or a datetime, not {expires!r}.")
    return time.time() + seconds(expires)
