"""Opens and closes failures."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from workflows import signals
from workflows.definition.declarations import Review
from workflows.definition.graph import Graph, lane_name
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.errors import ErrorInfo, storable
from workflows.models import Execution, Failure, History, Trigger
from workflows.store import records
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction


@dataclass(frozen=True)
class Cause:
    """What went wrong, and what a retry needs to take the job up again."""

    error: ErrorInfo
    exception: BaseException | None = None
    # The state whose work failed, and where `Fail` asked a retry to go instead.
    state: str = ""
    retry_to: str | None = None
    attempts: int = 0
    lane: str = ""
    key: str = ""
    ref: int | None = None
    ends: float | None = None
    data: str = ""

    @classmethod
    def of(cls, job: JobRow, error: ErrorInfo, exception: BaseException | None = None) -> Self:
        saved = (job.attempt, job.lane, job.key, job.ref, job.ends, job.data)
        return cls(error, exception, job.state, None, *saved)


def open_failure(hold: Hold, kind: Failure.Kind, cause: Cause) -> None:
    failures = hold.failures
    failures.append(create(hold.tx, hold.graph, hold.key, hold.state, kind, cause, hold.record))


def create(
    tx: Transaction,
    graph: Graph,
    key: str,
    state: str,
    kind: Failure.Kind,
    cause: Cause,
    record: Any = None,
) -> Failure:
    """Opens a failure, whether or not its record could be loaded."""
    tx.flush()
    about = {"model": graph.label, "record": key}
    keys = [one for one in (cause.key, _handled_key(cause.data)) if one]
    calls = Execution.objects.using(tx.db).filter(key__in=keys, **about)
    error = cause.error
    failure = Failure.objects.using(tx.db).create(
        kind=kind,
        state=state,
        step=error.step_name,
        exception=error.exception,
        message=error.message,
        traceback=error.traceback,
        fingerprint=error.fingerprint,
        outcome_unknown=calls.filter(outcome=Execution.Outcome.UNKNOWN).exists(),
        retry_to=(cause.retry_to or cause.state) if kind in Failure.BLOCKING else "",
        attempts=cause.attempts,
        lane=cause.lane,
        key=cause.key,
        ref=cause.ref,
        ends=cause.ends,
        data=cause.data,
        **about,
    )
    details = {"failure": failure, "record": record, "exception": cause.exception}
    tx.on_commit(partial(signals.failure_opened.send_robust, graph.model, **details))
    return failure


def _handled_key(data: str) -> str:
    """In the notes of an `on_error` step, the key of the step whose error it was to handle."""
    try:
        return str(json.loads(data)["handles"]["key"])
    except (ValueError, KeyError, TypeError):
        return ""


def close(hold: Hold, failures: Iterable[Failure]) -> None:
    for failure in list(failures):
        hold.tx.later(records.CLOSE_FAILURE(failure.pk))
        hold.failures.remove(failure)


def noted(failure: Failure, name: str, default: int) -> int:
    """A number that the failed job left in its notes, which may be what could not be read."""
    try:
        return int(json.loads(failure.data)[name])
    except (ValueError, KeyError, TypeError):
        return default


def of_kind(hold: Hold, *kinds: str) -> list[Failure]:
    return [failure for failure in hold.failures if failure.kind in kinds]


def review_cause(
    hold: Hold, review: Review, source: str, entry: Entry, cause: Cause | None
) -> Cause:
    """Why the record has come to a `Review`, and where a retry will take it."""
    cause = cause or earlier_failure(hold) or _earlier_error(hold, source)
    if cause is None:
        way = "its timeout" if entry.triggered_by is Trigger.TIMEOUT else repr(entry.transition)
        message = entry.reason or f"Came to {hold.state!r} by {way}."
        cause = Cause(ErrorInfo(storable(str(message)), source or hold.state), state=source)
    target = cause.retry_to or review.retry_to or cause.state or hold.graph.initial
    return replace(cause, retry_to=str(target))


def earlier_failure(hold: Hold) -> Cause | None:
    """The failure that held the record up in the state that it has just left."""
    for old in of_kind(hold, *Failure.BLOCKING):
        saved = {"attempts": old.attempts, "lane": old.lane, "key": old.key, "data": old.data}
        return Cause(old.error, state=old.retry_to, **saved)  # type: ignore[arg-type]
    return None


def _earlier_error(hold: Hold, source: str) -> Cause | None:
    """The last error of a step that has been neither passed nor entered again since."""
    settled: set[str] = set()
    for entry in hold.rows(History).order_by("-id")[:200]:
        step, error = entry.from_state, entry.error_info
        if entry.triggered_by == Trigger.AUTOMATIC:
            settled.add(step)
        cut_short = entry.triggered_by == Trigger.ATTEMPT_FAILED and step == source
        gave_up = entry.triggered_by == Trigger.ERROR_PATH or cut_short
        if error and gave_up and entry.transition == step and step not in settled:
            lane = lane_name(hold.graph.label, step)
            return Cause(error, state=step, attempts=entry.attempt or 0, lane=lane, key=entry.key)
        if entry.to_state not in (step, hold.state):
            settled.add(entry.to_state)
    return None
