"""What each kind of job does, once its record is held."""

import json
import time
from contextlib import nullcontext

from workflows import signals
from workflows.conf import config
from workflows.definition.graph import Kind, Task
from workflows.definition.handlers import Context
from workflows.engine import (
    compensation,
    events,
    history,
    inbox,
    journal,
    results,
    timers,
    transitions,
    visits,
)
from workflows.engine.calls import Call, overrun, traced
from workflows.engine.concluding import conclude
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.errors import ErrorInfo
from workflows.exceptions import WorkerCrashed
from workflows.models import Event, Execution, Failure, Job, Trigger, snapshot
from workflows.store import jobs
from workflows.store.jobs import JobRow

Outcome = Execution.Outcome
# How long a job steps back for another of its record that must come first.
STEP_BACK = 0.25


def perform(hold: Hold, task: Task, job: JobRow) -> Call | None:
    """Does the job. For a connector, prepares the call to make after the commit."""
    if is_outdated(hold, task, job):
        close_outdated(hold, job)
        return None
    if hold.had_failures:
        inbox.close(hold, inbox.of_kind(hold, Failure.Kind.STRAY))
    if job.crashes:
        _raise_if_spent(task, job)
    if task.kind is Kind.LATE:
        _account_for_call(hold, job)
    elif task.kind in (Kind.EVENT, Kind.EXPIRY):
        _handle_event(hold, task, job)
    elif _yields_to_event(hold, job) or (task.timer and timers.is_called_off(hold, task, job)):
        pass
    elif task.handler is None:
        visits.move(hold, str(getattr(task.timer, "to", "")), Entry(task.name, Trigger.TIMEOUT))
    elif task.connector:
        return _replay_or_prepare(hold, task, job)
    else:
        _run_in_transaction(hold, task, job)
    return None


def is_outdated(hold: Hold, task: Task, job: JobRow) -> bool:
    """Whether the visit that the job belongs to has ended."""
    if task.kind in (Kind.LATE, Kind.EXPIRY):
        return False
    return bool(job.version != hold.record.state_version or job.state != hold.state)


def close_outdated(hold: Hold, job: JobRow, error: ErrorInfo | None = None) -> None:
    if job.calling:
        _account_for_call(hold, job, error)
    hold.finish_job()


def _account_for_call(hold: Hold, job: JobRow, error: ErrorInfo | None = None) -> None:
    """A call has ended after the engine stopped waiting for it."""
    hold.finish_job()
    for execution in hold.rows(Execution).filter(key=job.key):
        reason = {
            Outcome.UNKNOWN.value: "Its call ended with no result, and may have had its effect.",
            Outcome.REFUSED.value: "Its call had no effect.",
        }.get(execution.outcome, "Its result came late.")
        history.note(hold, Entry(execution.step, Trigger.IGNORED, reason=reason, error=error))
        if execution.outcome == Outcome.UNKNOWN and job.calling:
            journal.report_doubt(hold, execution, error)
    journal.account(hold)
    compensation.proceed(hold)


def _raise_if_spent(task: Task, job: JobRow) -> None:
    if job.notes.get("overran"):
        raise overrun(task)
    if job.crashes > config().MAX_CRASHES:
        raise WorkerCrashed(
            f"{task.name} lost its worker or its database connection {job.crashes} times. "
            f"It may exit the process, crash the interpreter or use up the memory."
        )


def _yields_to_event(hold: Hold, job: JobRow) -> bool:
    """An event that was waiting for this state goes before the state's own work."""
    if not hold.has_events or job.calling or not events.is_delivering(hold):
        return False
    running = hold.rows(Job).filter(kind=Kind.EVENT, worker__isnull=False).exists()
    hold.put_back(job, time.time() + (STEP_BACK if running else 0))
    return True


def _handle_event(hold: Hold, task: Task, job: JobRow) -> None:
    event = hold.rows(Event).filter(pk=job.ref or 0, status=Event.Status.KEPT).first()
    if event and task.kind is Kind.EVENT and not transitions.refusal(hold, event.name):
        events.settle(hold, event, Event.Status.APPLIED)
        transitions.run(hold, Entry(event.name, Trigger.EVENT), (), json.loads(event.arguments))
        return
    hold.finish_job()
    if task.kind is Kind.EVENT:
        events.wake(hold, after=job.ref or 0)
    elif event:
        events.ignore(hold, event, "It expired.")


def _context(hold: Hold, task: Task, job: JobRow) -> Context:
    error = job.notes.get("error") if job.data else None
    ctx = Context(job.attempt, job.key, job.polls, error and ErrorInfo(**error))
    return compensation.informed(hold, job, ctx) if task.kind is Kind.UNDO else ctx


def _run_in_transaction(hold: Hold, task: Task, job: JobRow) -> None:
    assert task.handler
    record, ctx = hold.record, _context(hold, task, job)
    before = snapshot.stored(record)
    tracing = traced(hold.db, job) if signals.handler_wrappers else nullcontext()
    with hold.running(task.handler.__name__), tracing:
        directive = results.checked(task.handler(record, ctx), task, record)
    if record.pk is None:
        return  # It deleted its own record, and with that its job.
    if task.kind is Kind.STEP and hold.graph.task(task.state, Kind.UNDO):
        result = results.encode(record, before, directive)
        journal.add(hold, task, job.key, Outcome.APPLIED, result)
    conclude(hold, task, job, directive)


def _replay_or_prepare(hold: Hold, task: Task, job: JobRow) -> Call | None:
    execution = journal.find(hold, task, job)
    if execution and execution.outcome == Outcome.RETURNED:
        fields, directive = results.decode(hold.graph.model, execution.result)
        for name, value in fields.items():
            setattr(hold.record, name, value)
        journal.mark_applied(hold, execution)
        conclude(hold, task, job, results.checked(directive, task, hold.record))
        return None
    if execution is None:
        journal.add(hold, task, job.key, Outcome.UNKNOWN)
    elif hold.rows(Job).filter(key=execution.key, calling=True).exclude(pk=job.id).exists():
        # An earlier visit's call is still in flight, and its result will serve this one.
        hold.put_back(job, time.time() + STEP_BACK)
        return None
    else:
        journal.change(hold, execution.key, execution.outcome, Outcome.UNKNOWN, job.version)
    in_doubt = execution is not None and execution.outcome == Outcome.UNKNOWN
    key = execution.key if execution else job.key
    calling = job._replace(key=key, calling=True, claim=job.claim + 1)
    hold.tx.later(jobs.rewrite(calling))
    return Call(hold.db, calling, task, hold.record, _context(hold, task, calling), in_doubt)
