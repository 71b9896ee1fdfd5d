"""Keeps a connector's key and result until the result is applied, undone or in the inbox."""

import time
from dataclasses import replace

from django.utils import timezone

from workflows.definition.graph import Kind, Task, lane_name
from workflows.engine import inbox
from workflows.engine.hold import Hold
from workflows.errors import ErrorInfo
from workflows.models import Execution, Failure, Job
from workflows.store import jobs, records, workers
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction

Outcome = Execution.Outcome
UNSETTLED = (Outcome.UNKNOWN, Outcome.RETURNED)


def find(hold: Hold, task: Task, job: JobRow) -> Execution | None:
    """The execution that this job continues: its own, or its step's that is still unsettled."""
    for execution in reversed(hold.load(Execution)):
        own = execution.key == job.key and execution.outcome != Outcome.APPLIED
        unsettled = task.kind is Kind.STEP and execution.outcome in UNSETTLED
        if execution.lane == task.lane and _reusable(execution) and (own or unsettled):
            return execution
    return None


def _reusable(execution: Execution) -> bool:
    return not execution.superseded and execution.undo in ("", Execution.Undo.SKIPPED)


def add(hold: Hold, task: Task, key: str, outcome: Outcome, result: str = "") -> None:
    now = hold.tx.connection.ops.adapt_datetimefield_value(timezone.now())
    about = (hold.key, hold.graph.label, task.lane, task.name, hold.record.state_version)
    hold.tx.later(records.ADD_EXECUTION(*about, key, outcome.value, result, now))


def change(hold: Hold, key: str, old: str, new: Outcome, version: int) -> None:
    about = (hold.key, hold.graph.label, key)
    hold.tx.later(records.SET_OUTCOME(new.value, version, *about, str(old)))


def mark_applied(hold: Hold, execution: Execution) -> None:
    change(hold, execution.key, execution.outcome, Outcome.APPLIED, hold.record.state_version)
    if hold.failures:
        inbox.close(hold, _reports(hold, execution))
    if not execution.accounted:
        hold.loose_results -= 1


def _reports(hold: Hold, execution: Execution) -> list[Failure]:
    reported = inbox.of_kind(hold, Failure.Kind.UNAPPLIED)
    return [failure for failure in reported if failure.key == execution.key]


def write_result(db: str, job: JobRow, result: str, *, given_up: bool) -> bool:
    """Commits a result, with no need of the record. False if the job is no longer this worker's.

    While it is, it outlives its visit, and so whoever runs it next will find the result.
    """
    opening = (
        workers.MARK(job.worker),
        jobs.LOCK_OWN(job.id, job.worker, job.claim),
        records.JOURNAL(result, job.record, job.model, job.key),
    )
    with Transaction(db, *opening, final=True) as tx:
        owned = bool(tx.opened[1]) and not given_up
        if not owned:
            lane = lane_name(job.model, "", Kind.LATE)
            late = JobRow(job.model, job.record, lane, Kind.LATE.value, time.time(), key=job.key)
            tx.later(jobs.insert(late))
            tx.hint(lane)
    return owned


def drop_result(hold: Hold, key: str, *, fresh: bool) -> None:
    """So that a retry calls again: under the same key, or with `fresh` under a new one."""
    execution = hold.rows(Execution).filter(key=key).exclude(outcome=Outcome.APPLIED)
    if fresh:
        execution.update(superseded=True, accounted=True)
    else:
        execution.filter(outcome=Outcome.RETURNED).update(outcome=Outcome.UNKNOWN, result="")


def account(hold: Hold) -> None:
    """Opens a failure for each result that nothing is going to apply, undo or show."""
    loose = hold.rows(Execution).filter(outcome=Outcome.RETURNED, accounted=False)
    for execution in loose.exclude(undo=Execution.Undo.DUE):
        # The result replaces a report of the doubt about it.
        inbox.close(hold, [one for one in _reports(hold, execution) if one.outcome_unknown])
        if shown := _is_shown(hold, execution):
            hold.rows(Failure).filter(key=execution.key).update(outcome_unknown=False)
        if shown or _will_be_replayed(hold, execution):
            continue
        message = f"{execution.step!r} returned a result, but the record had moved on"
        if execution.undo == Execution.Undo.DONE:
            message += " and its compensation had already run without that result"
        _report(hold, execution, ErrorInfo(f"{message}. The call did happen.", execution.step))
        loose.filter(pk=execution.pk).update(accounted=True)


def report_doubt(hold: Hold, execution: Execution, error: ErrorInfo | None) -> None:
    """For a call that was in flight when the record moved, and then ended with no result."""
    if execution.undo == Execution.Undo.DUE or _is_shown(hold, execution):
        return
    if _will_be_replayed(hold, execution):
        return
    message = (
        f"{execution.step!r} was in flight when the record moved on, and ended with no result. "
        f"The call may have had its effect."
    )
    error = replace(error, message=message) if error else ErrorInfo(message, execution.step)
    _report(hold, execution, error)


def _report(hold: Hold, execution: Execution, error: ErrorInfo) -> None:
    cause = inbox.Cause(error, lane=execution.lane, key=execution.key, ref=execution.pk)
    inbox.open_failure(hold, Failure.Kind.UNAPPLIED, cause)


def _is_shown(hold: Hold, execution: Execution) -> bool:
    return any(failure.key == execution.key for failure in hold.failures)


def _will_be_replayed(hold: Hold, execution: Execution) -> bool:
    task = hold.graph.tasks.get(execution.lane)
    if task is None or not _reusable(execution):
        return False
    if task.kind is Kind.STEP:
        return task.state == hold.state
    return hold.rows(Job).filter(key=execution.key, version=hold.record.state_version).exists()
