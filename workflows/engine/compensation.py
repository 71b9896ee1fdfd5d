"""Undoes an abandoned record's steps, one at a time and newest first."""

import time
from dataclasses import replace
from typing import Any

from django.db.models import F, Q, QuerySet

from workflows.definition.graph import ABANDONED, Graph, Kind
from workflows.definition.handlers import Context
from workflows.engine import events, inbox, journal, results
from workflows.engine.hold import Hold
from workflows.errors import ErrorInfo
from workflows.models import Execution, Failure, Job
from workflows.store.jobs import JobRow

Undo = Execution.Undo
HAPPENED = ~Q(outcome=Execution.Outcome.REFUSED)
# What an earlier abandon left alone is still there, unless an operator has dealt with it.
STANDS = Q(undo="") | Q(undo=Undo.SKIPPED, superseded=False)


def undoable(graph: Graph, executions: QuerySet[Execution]) -> list[Execution]:
    """What abandoning would undo, newest first. A step that polled counts once a visit."""
    lanes = [task.gate for task in graph.tasks.values() if task.kind is Kind.UNDO]
    if not lanes:
        return []
    happened = executions.filter(HAPPENED, lane__in=lanes).annotate(stands=STANDS)
    newest = {(one.lane, one.version): one for one in happened.order_by("version", "id")}
    pending = (one for one in newest.values() if one.stands)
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
    due = hold.rows(Execution).filter(undo=Undo.DUE).order_by("-version", "-id")
    while execution := due.first():
        task = hold.graph.tasks.get(f"{execution.lane}/{Kind.UNDO}")
        if execution.outcome == Execution.Outcome.REFUSED:
            # The call that was in flight had no effect, but the polls before it may have had.
            due.filter(pk=execution.pk).update(undo="")
            visit = _of_visit(hold, execution)
            visit.filter(pk__in=[one.pk for one in undoable(hold.graph, visit)]).update(
                undo=Undo.DUE
            )
        elif task:
            hold.schedule(task, time.time(), ref=execution.pk)
            return
        else:
            error = ErrorInfo(f"{execution.step!r} no longer has a compensation.", execution.step)
            cause = inbox.Cause(error, lane=f"{execution.lane}/{Kind.UNDO}", ref=execution.pk)
            inbox.open_failure(hold, Failure.Kind.COMPENSATION, cause)
            return
    events.reconsider(hold)


def _of_visit(hold: Hold, execution: Execution) -> QuerySet[Execution]:
    return hold.rows(Execution).filter(lane=execution.lane, version=execution.version)


def informed(hold: Hold, job: JobRow, ctx: Context) -> Context:
    """`ctx`, with what is known of the step that it undoes."""
    undone = hold.rows(Execution).filter(pk=job.ref or 0)
    execution = undone.get()
    result: dict[str, Any] | None = None
    if execution.result:
        undone.update(accounted=True)
        result = {}
        polls = _of_visit(hold, execution).exclude(result="").order_by("id")
        for text in polls.values_list("result", flat=True):
            result.update(results.usable_fields(hold.graph.model, text))
    return replace(ctx, original_key=execution.key, result=result)


def settle(hold: Hold, execution_id: int | None, how: Undo) -> None:
    """One compensation has run or been skipped. Goes on with the next."""
    undone = hold.rows(Execution).filter(pk=execution_id or 0)
    # An operator who skips one has settled that call, so neither it nor its key comes up again.
    undone.update(undo=how, superseded=True if how is Undo.SKIPPED else F("superseded"))
    journal.account(hold)
    proceed(hold)
