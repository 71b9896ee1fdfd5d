"""Starts runs."""

import time
from collections.abc import Sequence
from typing import Any

from django.utils import timezone

from workflows import signals
from workflows.definition import registry
from workflows.definition.declarations import Review
from workflows.definition.graph import Graph, Kind
from workflows.engine import history, timers, visits
from workflows.engine.history import Entry
from workflows.engine.hold import NOTHING_OPEN, Hold
from workflows.exceptions import WorkflowError
from workflows.models import Trigger
from workflows.models.identity import record_key
from workflows.store import jobs, records
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction

_CHUNK = 5_000


def prepare(record: Any, db: str) -> bool:
    """Sets the engine's columns on a record that is about to be inserted. True if it starts."""
    graph: Graph = record._workflow_graph
    record.__dict__[graph.state_field] = getattr(record, graph.state_field) or graph.initial
    starts = bool(record.should_start())
    if starts:
        _require_startable(graph, str(getattr(record, graph.state_field)), db)
    record.state_version = int(starts)
    record.state_entered_at = timezone.now() if starts else None
    return starts


def _require_startable(graph: Graph, state: str, db: str) -> None:
    label = graph.model._meta.label
    if state not in graph.states:
        raise WorkflowError(
            f"A {label} cannot start in {state!r}, which is not one of its states: "
            f"{', '.join(graph.states)}."
        )
    if not registry.is_watched(graph.model, db):
        raise WorkflowError(
            f"A {label} on the database {db!r} would never run, as no worker looks there. "
            f"Add {db!r} to WORKFLOWS['DATABASES']."
        )


def _entry(actor: Any = None, reason: str = "") -> Entry:
    trace = "".join(source() for source in signals.trace_sources)
    return Entry("start", Trigger.INITIAL, actor=actor, reason=reason, trace=trace)


def start_inserted(tx: Transaction, record: Any) -> None:
    """Begins the run of a prepared record whose row has just been inserted."""
    graph = record._workflow_graph
    with Hold(tx, graph, record, record_key(record, record.pk, tx.db), NOTHING_OPEN) as hold:
        visits.arrive(hold, "", _entry())


def start_stored(hold: Hold, actor: Any = None, reason: str = "") -> None:
    """Begins the run of a stored record, in the state that it is in."""
    graph = hold.graph
    state = str(hold.record.__dict__[graph.state_field] or graph.initial)
    _require_startable(graph, state, hold.db)
    hold.record.__dict__[graph.state_field] = state
    visits.store_move(hold, "")
    visits.arrive(hold, "", _entry(actor, reason))


def start_all_inserted(tx: Transaction, inserted: Sequence[Any]) -> None:
    """As `start_inserted`, in a few statements for all that start alike."""
    alike: dict[str, list[Any]] = {}
    for record in inserted:
        alike.setdefault(str(getattr(record, record.state_field)), []).append(record)
    for state, group in alike.items():
        graph: Graph = group[0]._workflow_graph
        own_deadlines = any(task.state == state for _field, task in graph.deadlines)
        for first in range(0, len(group), _CHUNK):
            chunk = group[first : first + _CHUNK]
            if own_deadlines or isinstance(graph.states[state], Review):
                for record in chunk:
                    start_inserted(tx, record)
            else:
                _start_alike(tx, graph, chunk)
            tx.flush()


def _start_alike(tx: Transaction, graph: Graph, group: list[Any]) -> None:
    keys = [record_key(graph.model, record.pk, tx.db) for record in group]
    sample, entry, now = Hold(tx, graph, group[0], "", NOTHING_OPEN), _entry(), time.time()
    columns = history.columns(sample, entry, "", group[0].state_entered_at)
    tx.later(records.add_histories(columns, keys))
    for task in graph.on_entry[sample.state]:
        when = timers.first_job(sample, task, now) if task.kind is Kind.TIMER else {"due": now}
        if when:
            job = JobRow(graph.label, "", task.lane, task.kind.value, **when)
            tx.later(jobs.insert_many(job._replace(state=sample.state, version=1), keys))
    tx.hint()
    visits.announce(sample, "", entry, group)
