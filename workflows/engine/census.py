"""Cheap looks at whole tables: an index probe a lane or a state, however many rows there are."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import Exists, Model, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast

from workflows.definition import registry
from workflows.definition.graph import Graph, Kind
from workflows.engine import leases
from workflows.models import Failure, Job, Worker
from workflows.models.identity import all_rows
from workflows.store import jobs
from workflows.store.transaction import run


@dataclass(frozen=True)
class Crew:
    """The live workers of one database, and all that at least one of them knows."""

    workers: tuple[Worker, ...]
    lanes: frozenset[str]
    # (label, state)
    states: frozenset[tuple[str, str]]

    def knows_lane(self, lane: str) -> bool:
        # Workers list their workflows' lanes. Chores come with the engine itself.
        return lane in self.lanes or (bool(self.workers) and lane.startswith("workflows//"))


def crew(db: str) -> Crew:
    alive = all_rows(Worker, db).filter(pk__in=leases.live_workers(db))
    workers = tuple(alive.order_by("host", "pid"))
    lanes: set[str] = set()
    states: set[tuple[str, str]] = set()
    for text in {worker.knows for worker in workers}:
        for label, known in json.loads(text).items():
            lanes.update(known["lanes"])
            states.update((label, state) for state in known["states"])
    return Crew(workers, frozenset(lanes), frozenset(states))


def graphs_on(db: str) -> list[Graph]:
    """The workflows that may have records on this database."""
    return [
        graph
        for graph in registry.graphs().values()
        if db == router.db_for_write(graph.model) or router.allow_migrate_model(db, graph.model)
    ]


def lane_heads(db: str) -> dict[str, float]:
    """For each lane that has unclaimed jobs, when the first of them is due."""
    return {lane: due for lane, due, *_ in run(db, jobs.SURVEY())[0] if due is not None}


def gate_of(lane: str) -> str:
    """The lane whose pause holds this one. Unlike `Task.gate`, it needs no code for the lane."""
    return lane.removesuffix(f"/{Kind.UNDO}") if lane.count("/") > 1 else lane


def stored_states(graph: Graph, db: str) -> Iterator[str]:
    """Each distinct value of the state column, but the empty one of records never started."""
    field = graph.state_field
    states = all_rows(graph.model, db).order_by(field).values_list(field, flat=True)
    state: Any = ""
    while state := states.filter(**{f"{field}__gt": state}).first():
        yield str(state)


def own_rows(records: QuerySet[Any]) -> QuerySet[Any]:
    """Without the rows that have a multi-table child, whose own workflow runs them."""
    model: Any = records.model
    for heir in registry.family(model)[:-1]:
        records = records.filter(~Exists(QuerySet(heir.model).filter(pk=OuterRef("pk"))))
    return records


def primary_keys(graph: Graph, keys: Iterable[str]) -> list[Any]:
    """The primary keys that these texts stand for. A damaged one stands for none."""
    found, field = [], graph.model._meta.pk
    for key in keys:
        with suppress(ValidationError):
            found.append(field.to_python(key))
    return found


def has(table: type[Model], label: str, **conditions: Any) -> Exists:
    """In a query on records, whether one of the engine's tables has a row about the record."""
    key = Cast(OuterRef("pk"), TextField())
    return Exists(QuerySet(table).filter(model=label, record=key, **conditions))


def lacks_work(graph: Graph) -> Q:
    """Of a started record in a step: it has neither that step's job nor a failure in its place."""
    job = has(Job, graph.label, kind=Kind.STEP, version=OuterRef("state_version"))
    return Q(~job, ~has(Failure, graph.label, kind__in=Failure.BLOCKING))
