"""When each timer is due."""

import json
import time
from datetime import datetime
from typing import Any

from django.db.models import F

from workflows import clock
from workflows.definition.declarations import Every, Timeout
from workflows.definition.graph import Task
from workflows.durations import seconds
from workflows.engine.hold import Hold
from workflows.models import Job
from workflows.models.identity import all_rows
from workflows.store.jobs import JobRow

# Sums of intervals carry rounding, and a beat that falls on `until` itself still counts.
_SLACK = 0.001


def first_job(hold: Hold, task: Task, now: float) -> dict[str, Any] | None:
    """The due time and other columns of a timer's job as a visit begins. None if it has none."""
    timer = task.timer
    if isinstance(timer, Every):
        until = timer.until
        ends = None if until is None or callable(until) else now + seconds(until)
        due = now + seconds(timer.interval)
        return {"due": due, "ends": ends} if _within(due, ends) else None
    assert isinstance(timer, Timeout)
    if timer.at:
        return _at_deadline(hold, timer.at)
    return {"due": now + seconds(timer.after or 0)}


def _at_deadline(hold: Hold, field: str) -> dict[str, Any]:
    value = getattr(hold.record, field)
    if value is not None and not (isinstance(value, datetime) and value.tzinfo):
        # Text, a date or an expression: take what the database made of it.
        row = all_rows(hold.graph.model, hold.db).filter(pk=hold.record.pk)
        value = row.values_list(field, flat=True).get()
    # With no deadline the job is parked, so that setting one later need only move it.
    due = clock.NEVER if value is None else value.timestamp()
    return {"due": due, "data": json.dumps({"at": due})}


def move_deadlines(hold: Hold) -> None:
    """Call it when a field that a `Timeout(at=)` reads may have changed."""
    for field, task in hold.graph.deadlines:
        if task.state == hold.state:
            deadline = _at_deadline(hold, field)
            unfired = hold.rows(Job).filter(lane=task.lane, attempt=1, deferrals=0, calling=False)
            others = unfired.exclude(pk=hold.job.id if hold.job else 0)
            if others.exclude(data=deadline["data"]).update(
                worker=None, claim=F("claim") + 1, **deadline
            ):
                hold.hint()


def is_called_off(hold: Hold, task: Task, job: JobRow) -> bool:
    """Ends or moves a due job whose timer no longer wants to fire now."""
    timer = task.timer
    if job.calling:
        return False
    if isinstance(timer, Every) and callable(timer.until) and timer.until(hold.record):
        hold.finish_job()
        return True
    if isinstance(timer, Timeout) and timer.at and job.attempt == 1:
        # SQL that bypasses the model may have changed the field.
        deadline = _at_deadline(hold, timer.at)
        if deadline["due"] != job.notes.get("at") and deadline["due"] > time.time():
            hold.put_back(job._replace(data=deadline["data"]), deadline["due"])
            return True
    return False


def next_beat(hold: Hold, task: Task, last: float, beats: int, ends: float | None) -> None:
    """Keeps an `Every` going. Beats that were missed are not made up."""
    if isinstance(task.timer, Every):
        interval, now = seconds(task.timer.interval), time.time()
        # A beat that was only a little late does not shift the later ones.
        due = last + interval if now - last < interval / 2 else now + interval
        if _within(due, ends):
            hold.schedule(task, due, polls=beats, ends=ends)


def _within(due: float, ends: float | None) -> bool:
    return ends is None or due <= ends + _SLACK
