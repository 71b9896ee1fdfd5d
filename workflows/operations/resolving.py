"""What an operator does about a failure: retry, abandon, dismiss, run now.

Each has a form that takes a `Hold`, for work in bulk.
"""

import time
from collections.abc import Collection
from typing import Any

from django.db.models import F, Q, QuerySet
from django_fsm.exceptions import InvalidTransition

from workflows.definition.graph import Kind, lane_name
from workflows.engine import compensation, events, history, inbox, journal, starting, timers, visits
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.models import Event, Execution, Failure, Job, Trigger
from workflows.operations.calling import authorize, calling


def retry(record: Any, *, expected_version: int | None = None, **options: Any) -> None:
    with calling(record, expected_version) as hold:
        retry_held(hold, **options)


def abandon(record: Any, *, expected_version: int | None = None, **options: Any) -> None:
    with calling(record, expected_version) as hold:
        abandon_held(hold, **options)


def dismiss(
    record: Any, failure: int | None = None, *, expected_version: int | None = None, **options: Any
) -> None:
    with calling(record, expected_version) as hold:
        dismiss_held(hold, only=None if failure is None else [failure], **options)


def run_now(record: Any, *, expected_version: int | None = None, **options: Any) -> None:
    with calling(record, expected_version) as hold:
        run_now_held(hold, **options)


def retry_held(
    hold: Hold,
    *,
    by: Any = None,
    reason: str = "",
    replay: bool = True,
    fresh: bool = False,
    only: Collection[int] | None = None,
) -> None:
    """Retries the record's open failures, or with `only` those of them that have these ids."""
    authorize(hold, "retry", by)
    chosen = _chosen(hold, "retry", Failure.RETRIABLE, only)
    blocking = next((failure for failure in chosen if failure.kind in Failure.BLOCKING), None)
    entry = Entry("retry", Trigger.MANUAL, actor=by, reason=reason)
    # A move ends the visit, and its timers' failures with it.
    taken = [one for one in chosen if not blocking or one.kind not in Failure.OF_THE_VISIT]
    for failure in [*taken, blocking] if blocking else taken:
        if failure.key and (fresh or not replay):
            journal.drop_result(hold, failure.key, fresh=fresh)
        if fresh:
            failure.key = ""
    if blocking and (fresh or not replay):
        _drop_results_of(hold, blocking.retry_to, fresh=fresh)
    if blocking:
        _return_to_step(hold, blocking, entry)
    else:
        hold.record.save(using=hold.db)
        history.note(hold, entry)
    for failure in taken:
        _take_up(hold, failure)


def _drop_results_of(hold: Hold, step: str, *, fresh: bool) -> None:
    """The failure may be another step's, such as the one that handled this step's error."""
    lane = lane_name(hold.graph.label, step)
    for execution in hold.rows(Execution).filter(lane=lane, outcome__in=journal.UNSETTLED):
        if not execution.superseded and not execution.undo:
            journal.drop_result(hold, execution.key, fresh=fresh)


def _return_to_step(hold: Hold, failure: Failure, entry: Entry) -> None:
    source, target = hold.state, failure.retry_to
    if target not in hold.graph.states or failure.state != source:
        raise _refusal(hold, f"'retry' cannot take it to {target!r}, which has been removed")
    hold.record._workflow_moves["retry"](hold.record, target)
    visits.store_move(hold, source)
    visits.arrive(hold, source, entry, resuming=failure)


def _take_up(hold: Hold, failure: Failure) -> None:
    """Gives the job that failed its attempts anew. The record stays where it is."""
    inbox.close(hold, [failure])
    if failure.kind == Failure.Kind.EVENT:
        for event in hold.rows(Event).filter(pk=failure.ref or 0):
            events.keep_again(hold, event, inbox.noted(failure, "visit", hold.record.state_version))
    elif task := hold.graph.tasks.get(failure.lane):
        saved: dict[str, Any] = {"key": failure.key, "ref": failure.ref, "ends": failure.ends}
        hold.schedule(task, time.time(), polls=inbox.noted(failure, "beats", 0), **saved)
    else:
        raise _refusal(hold, f"{failure.step!r} has been removed and can only be dismissed")


def abandon_held(hold: Hold, *, by: Any = None, reason: str = "", compensate: bool = True) -> None:
    authorize(hold, "abandon", by)
    if hold.graph.is_end(hold.state):
        raise _refusal(hold, "'abandon' cannot take it to 'abandoned': it has already ended")
    if not hold.record.state_version and (hold.state or hold.graph.initial) in hold.graph.states:
        starting.start_stored(hold)
    source = hold.state
    hold.record._workflow_moves["abandon"](hold.record)
    visits.store_move(hold, source)
    entry = Entry("abandon", Trigger.MANUAL, actor=by, reason=reason)
    visits.arrive(hold, source, entry, compensate=compensate)


def dismiss_held(
    hold: Hold, *, by: Any = None, reason: str = "", only: Collection[int] | None = None
) -> None:
    """Closes failures that need no retry. For a compensation, that skips it."""
    authorize(hold, "abandon", by)
    chosen = _chosen(hold, "dismiss", Failure.DISMISSIBLE, only)
    hold.record.save(using=hold.db)
    for failure in chosen:
        inbox.close(hold, [failure])
        entry = Entry("dismiss", Trigger.MANUAL, actor=by, reason=reason, error=failure.error)
        history.note(hold, entry)
        hold.rows(Execution).filter(key=failure.key).update(accounted=True)
        task = hold.graph.tasks.get(failure.lane)
        if failure.kind == Failure.Kind.COMPENSATION:
            compensation.settle(hold, failure.ref, Execution.Undo.SKIPPED)
        elif failure.kind == Failure.Kind.TIMER and task:
            timers.skip_beat(hold, task, inbox.noted(failure, "beats", 0), failure.ends)
        elif failure.kind == Failure.Kind.EVENT:
            for event in hold.rows(Event).filter(pk=failure.ref or 0):
                events.settle(hold, event, Event.Status.IGNORED)


def run_now_held(hold: Hold, *, by: Any = None, reason: str = "") -> None:
    authorize(hold, "retry", by)
    now = time.time()
    if not waiting_jobs(hold.rows(Job), now).update(due=now, claim=F("claim") + 1):
        raise _refusal(hold, "there is nothing to run now: no attempt is waiting")
    hold.record.save(using=hold.db)
    history.note(hold, Entry("run_now", Trigger.MANUAL, actor=by, reason=reason))
    hold.tx.hint()


def waiting_jobs(jobs: QuerySet[Job], now: float) -> QuerySet[Job]:
    """The jobs that wait for their next attempt or poll. A timer that has yet to fire is none."""
    has_run = Q(kind__in=[Kind.STEP, Kind.UNDO]) | Q(attempt__gt=1) | Q(deferrals__gt=0)
    return jobs.filter(has_run, worker=None, due__gt=now)


def _chosen(
    hold: Hold, action: str, kinds: Collection[str], only: Collection[int] | None
) -> list[Failure]:
    failures = [failure for failure in hold.failures if only is None or failure.pk in only]
    if chosen := [failure for failure in failures if failure.kind in kinds]:
        return chosen
    if not failures:
        gone = "it has no open failure" if only is None else "that failure is no longer open"
        raise _refusal(hold, f"there is nothing to {action}: {gone}")
    kind = Failure.Kind(failures[0].kind)
    if kind in Failure.DISMISSIBLE:
        cure = "Dismiss it instead"
    elif kind in Failure.RETRIABLE:
        cure = "Retry or abandon it instead"
    else:
        cure = "Deploy a worker that knows it, move it with a migration, or abandon it"
    raise _refusal(hold, f"{action!r} does not apply to its failure ({kind.label}). {cure}")


def _refusal(hold: Hold, why: str) -> Any:
    return InvalidTransition(f"{hold} is in {hold.state!r}, and {why}.", object=hold.record)
