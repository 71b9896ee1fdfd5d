"""What follows when a handler has returned."""

import time
from dataclasses import replace

from workflows.definition import routing
from workflows.definition.graph import FAILED, Kind, Task
from workflows.definition.handlers import Again, Directive, Fail, Goto
from workflows.durations import seconds
from workflows.engine import compensation, events, failing, history, inbox, timers, visits
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.engine.inbox import Cause
from workflows.errors import ErrorInfo
from workflows.models import Execution, Failure, Trigger
from workflows.store.jobs import JobRow, new_key


def conclude(hold: Hold, task: Task, job: JobRow, directive: Directive) -> None:
    if task.kind is Kind.UNDO:
        _conclude_compensation(hold, task, job, directive)
    elif isinstance(directive, Fail):
        _fail_on_request(hold, task, job, directive)
    elif task.kind is Kind.TIMER:
        entry = Entry(task.name, Trigger.TIMEOUT, job.attempt)
        _stay(hold, entry)
        history.trim(hold, entry, job.polls + 1)
        _forget_earlier_calls(hold, task, job)
        timers.after_beat(hold, task, job)
        events.reconsider(hold)
    else:
        _conclude_step(hold, task, job, directive)


def _conclude_step(hold: Hold, task: Task, job: JobRow, directive: Directive) -> None:
    step = task.step
    assert step
    entry = Entry(task.name, Trigger.AUTOMATIC, job.attempt)
    if directive is None:
        visits.move(hold, routing.choose(step.next, hold.record, task.name, step.handler), entry)
    elif isinstance(directive, Goto):
        visits.move(hold, directive.state, entry)
    elif isinstance(directive, Again) and step.poll and job.polls + 1 < step.poll.limit:
        hold.record.save(using=hold.db)
        counts = {"polls": job.polls + 1, "attempt": 1, "deferrals": 0, "crashes": 0}
        again = job.noting(deferred=None)._replace(key=new_key(), **counts)  # type: ignore[arg-type]
        hold.put_back(again, time.time() + seconds(step.poll.every))
        if not hold.graph.task(task.state, Kind.UNDO):
            _forget_earlier_calls(hold, task, job)
        events.reconsider(hold)
    else:
        assert step.poll
        entry.reason = f"Polled {job.polls + 1} times."
        visits.move(hold, str(step.poll.then), entry)


def _forget_earlier_calls(hold: Hold, task: Task, job: JobRow) -> None:
    """Each call reads the record's whole journal, which must not grow with every beat or poll."""
    if task.connector and job.polls:
        applied = hold.rows(Execution).filter(lane=task.lane, outcome=Execution.Outcome.APPLIED)
        applied.filter(version=job.version).exclude(key=job.key).delete()


def _fail_on_request(hold: Hold, task: Task, job: JobRow, fail: Fail) -> None:
    error = ErrorInfo(fail.reason, task.name)
    # This run has committed, so its key is spent. A step that handled another's failure
    # sends the retry back to that one, whose key may not be.
    resume = job.notes.get("handles") or {"state": job.state}
    if fail.retry_to == job.state:
        resume = {"state": job.state, "lane": job.lane, "data": job.data}
    # A timer may end a wait for review, and the retry is then still that of the first failure.
    cause = inbox.earlier_failure(hold) or Cause(error, attempts=job.attempt, **resume)
    cause = replace(cause, error=error, retry_to=fail.retry_to)
    trigger = Trigger.TIMEOUT if task.kind is Kind.TIMER else Trigger.AUTOMATIC
    entry = Entry(task.name, trigger, job.attempt, reason=fail.reason, error=error)
    visits.move(hold, FAILED, entry, cause)


def _conclude_compensation(hold: Hold, task: Task, job: JobRow, directive: Directive) -> None:
    if isinstance(directive, Fail):
        hold.record.save(using=hold.db)
        cause = Cause.of(job._replace(key=""), ErrorInfo(directive.reason, task.name))
        failing.give_up(hold, Failure.Kind.COMPENSATION, cause)
    else:
        _stay(hold, Entry(task.name, Trigger.AUTOMATIC, job.attempt, reason=f"Undid {task.state}."))
        compensation.settle(hold, job.ref, Execution.Undo.DONE)


def _stay(hold: Hold, entry: Entry) -> None:
    hold.record.save(using=hold.db)
    hold.finish_job()
    history.note(hold, entry)
