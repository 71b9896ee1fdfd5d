"""Carries out the failure decision."""

import random
import time
from dataclasses import asdict
from functools import partial

from workflows import logs, policy, signals
from workflows.definition.graph import FAILED, Kind, Task
from workflows.engine import events, history, inbox, timers, visits
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.engine.inbox import Cause
from workflows.errors import ErrorInfo
from workflows.exceptions import Ignore, RetryAfter
from workflows.models import Event, Execution, Failure, Trigger
from workflows.store.faults import is_conflict
from workflows.store.jobs import JobRow

_KINDS = {
    Kind.STEP: Failure.Kind.STUCK,
    Kind.TIMER: Failure.Kind.TIMER,
    Kind.UNDO: Failure.Kind.COMPENSATION,
    Kind.EVENT: Failure.Kind.EVENT,
}


def failure_kind(task: Task) -> Failure.Kind:
    """The failure that opens when this task gives up and the record stays where it is."""
    return _KINDS.get(task.kind, Failure.Kind.UNAPPLIED)


def fail(hold: Hold, task: Task, job: JobRow, error: BaseException, info: ErrorInfo) -> None:
    step = task.step if task.kind is Kind.STEP else None
    # A deadlock has undone all that the attempt did, and is no fault of the handler.
    blameless = (
        is_conflict(error) and job.deferrals < policy.MAX_DEFERRALS and _is_repeatable(hold, job)
    )
    decision = policy.decide(
        RetryAfter(random.uniform(0, 0.1)) if blameless else error,
        task.retry,
        attempt=job.attempt,
        deferrals=job.deferrals,
        on_error=str(step.on_error) if step and step.on_error else None,
        last_resort=FAILED if step else None,
    )
    job = job.noting(deferred=None, overran=None)._replace(crashes=0)
    if task.kind is Kind.EVENT and not blameless:
        # Not even `RetryAfter` keeps it at the head, where it would block the record's other work.
        _fail_event(hold, job, error, info)
    elif isinstance(decision, policy.RunAgain) and not decision.uses_attempt:
        deferred = job.noting(deferred=asdict(info))._replace(deferrals=job.deferrals + 1)
        _run_again(hold, task, deferred, decision.delay)
    elif isinstance(decision, policy.RunAgain):
        _announce(hold, job, error, info, will_retry=True)
        entry = Entry(task.name, Trigger.ATTEMPT_FAILED, job.attempt, error=info, key=job.key)
        history.note(hold, entry)
        history.trim(hold, entry, job.attempt + job.polls)
        _run_again(hold, task, job._replace(attempt=job.attempt + 1), decision.delay)
    else:
        _announce(hold, job, error, info, will_retry=False)
        if task.timer:
            job = job.noting(beats=job.polls)
        give_up(hold, failure_kind(task), Cause.of(job, info, error), decision.to)


def _run_again(hold: Hold, task: Task, job: JobRow, delay: float) -> None:
    due = time.time() + delay
    hold.put_back(timers.put_off(job, due) if task.timer else job, due)


def _is_repeatable(hold: Hold, job: JobRow) -> bool:
    """Whether running the job again makes no second call: it made none, or its result is kept."""
    returned = hold.rows(Execution).filter(key=job.key, outcome=Execution.Outcome.RETURNED)
    return not job.calling or returned.exists()


def give_up(hold: Hold, kind: Failure.Kind, cause: Cause, target: str | None = None) -> None:
    error = cause.error
    entry = Entry(error.step_name, Trigger.ERROR_PATH, cause.attempts, error=error, key=cause.key)
    if target:
        visits.move(hold, target, entry, cause)
    else:
        hold.finish_job()
        history.note(hold, entry)
        inbox.open_failure(hold, kind, cause)


def _fail_event(hold: Hold, job: JobRow, error: BaseException, info: ErrorInfo) -> None:
    hold.finish_job()
    for event in hold.rows(Event).filter(pk=job.ref or 0, status=Event.Status.KEPT):
        if isinstance(error, Ignore):
            events.ignore(hold, event, str(error) or "Its transition raised Ignore.")
        else:
            events.settle(hold, event, Event.Status.FAILED)
            named = ErrorInfo(info.message, event.name, info.exception, info.traceback)
            give_up(hold, Failure.Kind.EVENT, Cause.of(job.noting(visit=job.version), named, error))
    events.wake(hold, after=job.ref or 0)


def _announce(
    hold: Hold, job: JobRow, error: BaseException, info: ErrorInfo, *, will_retry: bool
) -> None:
    if not logs.is_heard(signals.attempt_failed, logs.attempt_level(will_retry=will_retry)):
        return
    hold.tx.on_commit(
        partial(
            signals.attempt_failed.send_robust,
            hold.graph.model,
            record=hold.record,
            step=info.step_name,
            attempt=job.attempt,
            error=info,
            exception=error,
            will_retry=will_retry,
        )
    )
