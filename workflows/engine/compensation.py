"""Undoes an abandoned record's steps, one at a time and newest first."""

import time
from dataclasses import replace

from django.db.models import Q, QuerySet

from workflows.definition.graph import ABANDONED, Graph, Kind
from workflows.definition.handlers import Context
from workflows.engine import inbox, journal, results
from workflows.engine.hold import Hold
from workflows.errors import ErrorInfo
from workflows.models import Execution, Failure, Job
from workflows.store.jobs import JobRow

Undo = Execution.Undo


def undoable(graph: Graph, executions: QuerySet[Execution]) -> list[Execution]:
    """What abandoning would undo, newest first. A step that polled counts once a visit."""
    lanes = [task.gate for task in graph.tasks.values() if task.kind is Kind.UNDO]
    if not lanes:
        return []
    happened = executions.filter(lane__in=lanes).exclude(outcome=Execution.Outcome.REFUSED)
    newest = {(one.lane, one.version): one for one in happened.order_by("version", "id")}
    pending = [one for one in newest.values() if not one.undo]
    return sorted(pending, key=lambda one: (one.version, one.pk), reverse=True)


def plan(hold: Hold, *, compensate: bool) -> None:
    """Call it on entry to `abandoned`."""
    planned = undoable(hold.graph, hold.rows(Execution))
    if not planned:
        return
    marked = hold.rows(Execution).filter(pk__in=[execution.pk for execution in planned])
    marked.update(undo=Undo.DUE if compensate else Undo.SKIPPED)
    if compensate:
        keys = {execution.key for execution in planned}
        reported = inbox.of_kind(hold, Failure.Kind.UNAPPLIED)
        inbox.close(hold, (failure for failure in reported if failure.key in keys))
        marked.update(accounted=False)
        proceed(hold)


def is_under_way(hold: Hold) -> bool:
    return hold.state == ABANDONED and hold.rows(Execution).filter(undo=Undo.DUE).exists()


def proceed(hold: Hold) -> None:
    """Schedules the next compensation, unless one is running or failed, or a call is in flight."""
    if hold.state != ABANDONED or inbox.of_kind(hold, Failure.Kind.COMPENSATION):
        return
    if hold.rows(Job).filter(Q(calling=True) | Q(kind=Kind.UNDO)).exists():
        return
    for execution in hold.rows(Execution).filter(undo=Undo.DUE).order_by("-version", "-id"):
        task = hold.graph.tasks.get(f"{execution.lane}/{Kind.UNDO}")
        if execution.outcome == Execution.Outcome.REFUSED:
            hold.rows(Execution).filter(pk=execution.pk).update(undo="")
        elif task:
            hold.schedule(task, time.time(), ref=execution.pk)
            return
        else:
            error = ErrorInfo(f"{execution.step!r} no longer has a compensation.", execution.step)
            cause = inbox.Cause(error, lane=f"{execution.lane}/{Kind.UNDO}", ref=execution.pk)
            inbox.open_failure(hold, Failure.Kind.COMPENSATION, cause)
            return


def informed(hold: Hold, job: JobRow, ctx: Context) -> Context:
    """`ctx`, with what is known of the step that it undoes."""
    undone = hold.rows(Execution).filter(pk=job.ref or 0)
    execution = undone.get()
    result = None
    if execution.result:
        undone.update(accounted=True)
        result = results.usable_fields(hold.graph.model, execution.result)
    return replace(ctx, original_key=execution.key, result=result)


def settle(hold: Hold, execution_id: int | None, how: Undo) -> None:
    """One compensation has run or been skipped. Goes on with the next."""
    hold.rows(Execution).filter(pk=execution_id or 0).update(undo=how)
    journal.account(hold)
    proceed(hold)
