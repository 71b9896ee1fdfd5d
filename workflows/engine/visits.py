"""A move: one visit ends and the next begins, with all that must commit along with it."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.utils import timezone

from workflows import logs, signals
from workflows.definition.declarations import Review
from workflows.definition.fsm import move_name
from workflows.definition.graph import ABANDONED, Kind
from workflows.engine import compensation, events, history, inbox, journal, timers
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.engine.inbox import Cause
from workflows.exceptions import WorkflowError
from workflows.models import Failure, snapshot


def move(hold: Hold, target: str, entry: Entry, cause: Cause | None = None) -> None:
    """One of the engine's own moves."""
    source = hold.state
    hold.record._workflow_moves[move_name(source, target)](hold.record)
    store_move(hold, source)
    arrive(hold, source, entry, cause)


def store_move(hold: Hold, source: str) -> None:
    """Saves a record whose state a transition has just set."""
    record, target = hold.record, hold.state
    if target not in hold.graph.states:
        raise WorkflowError(f"{hold} cannot go from {source!r} to {target!r}, which is no state.")
    record.state_version = version = record.state_version + 1
    record.state_entered_at = timezone.now()
    hold.moving = True
    try:
        record.save(using=hold.db)
    finally:
        hold.moving = False
    saved = snapshot.stored(record)
    if saved["state_version"] != version or saved[hold.graph.state_field] != target:
        raise WorkflowError(
            f"{hold}: save() did not store the move to {target!r}. An override of save() must "
            f"call super().save() with the arguments that it was given, and leave the state alone."
        )


def arrive(
    hold: Hold,
    source: str,
    entry: Entry,
    cause: Cause | None = None,
    *,
    resuming: Failure | None = None,
    compensate: bool = True,
) -> None:
    """All that follows from a stored move. `source` is empty at the start of a run."""
    graph, target = hold.graph, hold.state
    declared = graph.states[target]
    if isinstance(declared, Review):
        cause = inbox.review_cause(hold, declared, source, entry, cause)
    _leave(hold, source)
    history.write(hold, entry, source, hold.record.state_entered_at)
    announce(hold, source, entry, [hold.record])
    delivering = hold.has_events and events.after_move(hold, source)
    _schedule(hold, cause, resuming, at_once=not delivering)
    if cause and isinstance(declared, Review):
        inbox.open_failure(hold, Failure.Kind.REVIEW, cause)
    if target == ABANDONED:
        inbox.close(hold, inbox.of_kind(hold, Failure.Kind.EVENT))
        compensation.plan(hold, compensate=compensate)
    if hold.loose_results:
        journal.account(hold)


def _leave(hold: Hold, source: str) -> None:
    job = hold.job
    hold.finish_job()
    only_job = job and job.kind == Kind.STEP and len(hold.graph.on_entry[source]) == 1
    if source and not only_job:
        hold.end_jobs()
    if hold.failures:
        inbox.close(hold, inbox.of_kind(hold, *Failure.OF_THE_VISIT))


def _schedule(hold: Hold, cause: Cause | None, resuming: Failure | None, *, at_once: bool) -> None:
    now = time.time()
    for task in hold.graph.on_entry[hold.state]:
        if task.kind is Kind.TIMER:
            if job := timers.first_job(hold, task, now):
                hold.schedule(task, **job)
        elif resuming and resuming.lane == task.lane:
            hold.schedule(task, now, key=resuming.key, data=_context_of(resuming))
        else:
            hold.schedule(task, now, at_once=at_once, data=_handling(cause) if cause else "")


def _handling(cause: Cause) -> str:
    """The notes of a step that is reached through `on_error`."""
    handled = {"state": cause.state, "lane": cause.lane, "key": cause.key, "data": cause.data}
    return json.dumps({"error": asdict(cause.error), "handles": handled})


def _context_of(failure: Failure) -> str:
    """A retried `on_error` step sees its error again. Notes that cannot be read are dropped."""
    try:
        notes = json.loads(failure.data)
        return json.dumps({"error": notes["error"], "handles": notes["handles"]})
    except (ValueError, KeyError, TypeError):
        return ""


def announce(hold: Hold, source: str, entry: Entry, moved: Sequence[Any]) -> None:
    """Sends `state_changed` after the commit, for records that moved as the held one did."""
    model, target = hold.graph.model, hold.state

    def send() -> None:
        for record in moved:
            signals.state_changed.send_robust(
                model,
                record=record,
                source=source,
                target=target,
                transition=entry.transition,
                triggered_by=entry.triggered_by.value,
                actor=entry.actor,
            )

    if logs.is_heard(signals.state_changed, logs.MOVE_LEVEL):
        hold.tx.on_commit(send)
