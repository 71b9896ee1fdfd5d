"""When each timer is due.

A job's `due` also moves when it is retried or finds its record locked. So a `Timeout` keeps its
own time in `ends`, where an `Every` keeps the time of its last possible beat.
"""

import time
from datetime import datetime
from typing import Any

from django.db.models import F, Q

from workflows import clock
from workflows.definition.declarations import Every, Timeout
from workflows.definition.graph import Task
from workflows.durations import seconds
from workflows.engine.hold import Hold
from workflows.models import Job
from workflows.models.identity import all_rows
from workflows.store.jobs import JobRow

# Sums of intervals carry rounding. Times that are this close are the same.
_SLACK = 0.001
# How long a timer waits for a timeout that must come first.
_GIVE_WAY = 0.25


def first_job(hold: Hold, task: Task, now: float) -> dict[str, Any] | None:
    """The due time and other columns of a timer's job as a visit begins. None if it has none."""
    timer = task.timer
    if isinstance(timer, Every):
        until = timer.until
        ends = None if until is None or callable(until) else now + seconds(until)
        due = now + seconds(timer.interval)
        return {"due": due, "ends": ends} if _within(due, ends) else None
    assert isinstance(timer, Timeout)
    due = _deadline(hold, timer.at) if timer.at else now + seconds(timer.after or 0)
    return {"due": due, "ends": due}


def _deadline(hold: Hold, field: str) -> float:
    value = getattr(hold.record, field)
    if value is not None and not (isinstance(value, datetime) and value.tzinfo):
        # Text, a date or an expression: take what the database made of it.
        hold.tx.flush()
        row = all_rows(hold.graph.model, hold.db).filter(pk=hold.record.pk)
        value = row.values_list(field, flat=True).get()
    # With no deadline the job is parked, so that setting one later need only move it.
    return clock.NEVER if value is None else float(value.timestamp())


def move_deadlines(hold: Hold) -> None:
    """Call it when a field that a `Timeout(at=)` reads may have changed."""
    for field, task in hold.graph.deadlines:
        if task.state == hold.state:
            due = _deadline(hold, field)
            waiting = hold.rows(Job).filter(lane=task.lane, calling=False)
            if task.handler:
                waiting = waiting.filter(attempt=1, deferrals=0)
            unchanged = Q(ends__range=(due - _SLACK, due + _SLACK))
            moved = waiting.exclude(unchanged | Q(pk=hold.job.id if hold.job else 0))
            if moved.update(due=due, ends=due, worker=None, claim=F("claim") + 1):
                hold.tx.hint()


def is_called_off(hold: Hold, task: Task, job: JobRow) -> bool:
    """Ends or moves a due job whose timer is not to fire now."""
    timer, now = task.timer, time.time()
    if job.calling:
        return False
    if isinstance(timer, Every) and callable(timer.until) and timer.until(hold.record):
        hold.finish_job()
        return True
    # An action that has begun is seen through.
    unfired = not task.handler or (job.attempt == 1 and not job.deferrals)
    if isinstance(timer, Timeout) and timer.at and unfired:
        # SQL that bypasses the model may have changed the field.
        due = _deadline(hold, timer.at)
        if due > now + _SLACK:
            hold.put_back(job._replace(ends=due), due)
            return True
    own_time = job.ends if isinstance(timer, Timeout) and unfired else None
    if _is_overtaken(hold, task, job.due if own_time is None else own_time):
        hold.put_back(put_off(job, now + _GIVE_WAY), now + _GIVE_WAY)
        return True
    return False


def _is_overtaken(hold: Hold, task: Task, own_time: float) -> bool:
    """Whether a timeout that moves the record fell due first. Lanes keep no order among them.

    In a tie it goes before a beat, and before a `Timeout` that is declared after it.
    """
    is_beat = isinstance(task.timer, Every)
    first, sooner = Q(), Q(ends__lte=own_time + (_SLACK if is_beat else 0))
    for other in hold.graph.on_entry[task.state]:
        if other is task and not is_beat:
            sooner = Q(ends__lt=own_time)
        elif other.handler is None:
            first |= Q(sooner, lane=other.lane)
    return bool(first) and hold.rows(Job).filter(first, attempt=1).exists()


def put_off(job: JobRow, due: float) -> JobRow:
    """A timer's job that is to run at `due`, noting by how much, so that no later beat shifts."""
    return job.noting(put_off=job.notes.get("put_off", 0) + due - job.due)


def after_beat(hold: Hold, task: Task, job: JobRow) -> None:
    """Keeps an `Every` going. Beats that were missed are not made up."""
    if isinstance(task.timer, Every):
        interval, now = seconds(task.timer.interval), time.time()
        last = job.due - job.notes.get("put_off", 0)
        # A beat that was only a little late does not shift the later ones.
        due = last + interval if now - last < interval / 2 else now + interval
        if _within(due, job.ends):
            hold.schedule(task, due, polls=job.polls + 1, ends=job.ends)


def skip_beat(hold: Hold, task: Task, beats: int, ends: float | None) -> None:
    """Takes an `Every` up again, an interval from now, after a beat that gave up."""
    if isinstance(task.timer, Every):
        due = time.time() + seconds(task.timer.interval)
        if _within(due, ends):
            hold.schedule(task, due, polls=beats + 1, ends=ends)


def _within(due: float, ends: float | None) -> bool:
    return ends is None or due <= ends + _SLACK
