"""Puts in the inbox the work and the records that no live worker has known for some minutes."""

import logging
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from workflows.conf import config
from workflows.definition import registry
from workflows.definition.graph import Graph
from workflows.engine import census, inbox
from workflows.engine.census import Crew
from workflows.errors import ErrorInfo
from workflows.models import Failure, Job
from workflows.models.identity import all_rows, record_key
from workflows.store.transaction import Transaction

logger = logging.getLogger("workflows")

# Failures opened or closed in one transaction, and for one lane or state in one sweep.
BATCH = 100
MOST = 2_000
# A search that found nothing is not repeated for this many times as long as it took.
_REST = 200


def interval() -> float:
    """Seconds between sweeps: a minute, under the default lease."""
    return 4 * config().LEASE


def patience() -> float:
    """How long a lane or a state may be unknown, as during a rolling deploy."""
    return 3 * interval()


@dataclass(frozen=True)
class _Lane:
    """A lane whose due jobs nobody would claim."""

    name: str

    def open_some(self, db: str) -> int:
        due = all_rows(Job, db).filter(lane=self.name, worker=None, due__lte=time.time())
        shown = _strays(db).filter(model=OuterRef("model"), record=OuterRef("record"))
        unshown = due.filter(~Exists(shown)).order_by("due", "id")
        found = list(unshown.values_list("id", "model", "record")[:BATCH])
        if not found:
            return 0
        graph = registry.graphs().get(found[0][1])
        with Transaction(db, final=True) as tx:
            jobs = due.filter(pk__in=[job_id for job_id, _model, _record in found])
            if graph:
                pks = census.primary_keys(graph, [record for _id, _model, record in found])
                jobs = jobs.filter(record__in=_lock(graph, all_rows(graph.model, db), pks))
            held = list(jobs.select_for_update(skip_locked=True, no_key=True))
            fresh = _unshown(db, found[0][1], {job.record: job for job in held})
            for job in fresh.values():
                self._open(tx, graph, job)
        if fresh and not graph:
            logger.error("No worker knows %s. %d more are in the inbox.", self.name, len(fresh))
        return len(fresh)

    def _open(self, tx: Transaction, graph: Graph | None, job: Job) -> None:
        error = ErrorInfo(
            f"No running worker knows the work {self.name!r}. Deploy the code that has it. If it "
            f"was renamed or removed, `manage.py workflows check` names the cure.",
            job.state or job.kind,
        )
        if graph:
            cause = inbox.Cause(error, lane=self.name)
            inbox.create(tx, graph, job.record, job.state, Failure.Kind.STRAY, cause)
            return
        # With no model here, there is no sender for a signal. A newer web process has the model.
        all_rows(Failure, tx.db).create(
            model=job.model,
            record=job.record,
            kind=Failure.Kind.STRAY,
            state=job.state,
            step=error.step_name,
            message=error.message,
            fingerprint=error.fingerprint,
            lane=self.name,
        )


@dataclass(frozen=True)
class _State:
    """A state that nobody would move its records out of."""

    graph: Graph
    name: str

    def open_some(self, db: str) -> int:
        graph = self.graph
        resting = all_rows(graph.model, db).filter(
            state_version__gt=0, **{graph.state_field: self.name}
        )
        unshown = resting.filter(~census.has(Failure, graph.label, kind=Failure.Kind.STRAY))
        pks = list(census.own_rows(unshown).order_by().values_list("pk", flat=True)[:BATCH])
        if not pks:
            return 0
        error = ErrorInfo(
            f"No running worker knows the state {self.name!r}. Deploy the code that has it, or "
            f"carry its records over with a RenameState or MoveRecords migration.",
            self.name,
        )
        with Transaction(db, final=True) as tx:
            fresh = _unshown(db, graph.label, dict.fromkeys(_lock(graph, resting, pks)))
            for key in fresh:
                inbox.create(tx, graph, key, self.name, Failure.Kind.STRAY, inbox.Cause(error))
        return len(fresh)


@dataclass
class _Watch:
    since: float = field(default_factory=time.monotonic)
    rest_until: float = -math.inf


# For each database, what was unknown at this process's last sweep.
_watched: dict[str, dict[_Lane | _State, _Watch]] = {}


def sweep(db: str) -> int:
    """Opens the failures that are due, and returns how many. Any number may sweep at once."""
    earlier, crew = _watched.pop(db, {}), census.crew(db)
    if not crew.workers:
        # That is an outage, which one banner reports better than a failure a record.
        return 0
    _close_known(db, crew)
    watched = _watched[db] = {one: earlier.get(one) or _Watch() for one in _unknown(db, crew)}
    return sum(_report(db, one, watch) for one, watch in watched.items())


def _unknown(db: str, crew: Crew) -> Iterable[_Lane | _State]:
    for graph in census.graphs_on(db):
        for state in census.stored_states(graph, db):
            if (graph.label, state) not in crew.states:
                yield _State(graph, state)
    yield from (_Lane(lane) for lane in census.lane_heads(db) if not crew.knows_lane(lane))


def _report(db: str, unknown: _Lane | _State, watch: _Watch) -> int:
    began, opened = time.monotonic(), 0
    if began < max(watch.since + patience(), watch.rest_until):
        return 0
    while opened < MOST and (more := unknown.open_some(db)):
        opened += more
    if not opened:
        # An old table may hold millions of unstarted rows in a state that is no longer used.
        watch.rest_until = began + (time.monotonic() - began) * _REST
    return opened


def _close_known(db: str, crew: Crew) -> None:
    for label, state, lane in _strays(db).values_list("model", "state", "lane").distinct():
        if crew.knows_lane(lane) if lane else (label, state) in crew.states:
            group = _strays(db).filter(model=label, state=state, lane=lane)
            while _close_some(db, group):
                pass


def _close_some(db: str, group: QuerySet[Failure]) -> int:
    with Transaction(db):
        ids = list(group.select_for_update(skip_locked=True).values_list("id", flat=True)[:MOST])
        return group.filter(pk__in=ids).delete()[0]


def _strays(db: str) -> QuerySet[Failure]:
    return all_rows(Failure, db).filter(kind=Failure.Kind.STRAY)


def _lock(graph: Graph, records: QuerySet[Any], pks: list[Any]) -> list[str]:
    """The keys of those that nobody else holds. The others wait for the next sweep."""
    held = records.filter(pk__in=pks).order_by().select_for_update(skip_locked=True, no_key=True)
    # Whole rows are not needed, but a child's lock must take its parent's row too.
    found = held.values_list("pk", graph.state_field)
    return [record_key(graph.model, pk, records.db) for pk, _state in found]


def _unshown(db: str, label: str, held: dict[str, Any]) -> dict[str, Any]:
    """Asked after locking, as another sweep may have committed since the search."""
    shown = set(_strays(db).filter(model=label, record__in=held).values_list("record", flat=True))
    return {key: value for key, value in held.items() if key not in shown}
