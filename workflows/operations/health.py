"""How the workflows are doing: for the admin, `workflows status` and the metrics.

No figure reads a whole table. A count stops at a cap, and then says that it is a lower bound.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.db import models
from django.db.models import ExpressionWrapper, OuterRef, Q, QuerySet
from django.db.models.functions import Cast

from workflows.definition import registry
from workflows.definition.graph import Graph, lane_name
from workflows.engine import census
from workflows.models import Failure, Job, Pause, Worker, lookups
from workflows.models.identity import all_rows
from workflows.models.queryset import record_pk

# Counts stop here: those of end states, which only ever grow, sooner than the rest.
CAP = 100_000
END_CAP = 10_000
# How many records of a state are read to tell the unstarted and the jobless among them.
SAMPLE = 2_000
# Due work may wait this many seconds with no worker alive, as during a restart.
GRACE = 5.0


@dataclass(frozen=True)
class Count:
    value: int = 0
    # There may be more, as counting stopped at a cap.
    capped: bool = False

    def __str__(self) -> str:
        return f"{self.value:,}{'+' if self.capped and self.value else ''}"

    def __bool__(self) -> bool:
        return bool(self.value)

    def __add__(self, other: "Count") -> "Count":
        return Count(self.value + other.value, self.capped or other.capped)


@dataclass(frozen=True)
class Limits:
    """What a probe asks for, beyond that work is being done."""

    max_wait: float | None = None
    min_workers: int = 0
    # A worker on this host must be alive.
    host: str = ""


@dataclass(frozen=True)
class Pulse:
    """Whether work is being done on one database."""

    db: str
    workers: tuple[Worker, ...]
    pauses: tuple[Pause, ...]
    # Seconds that the oldest due job has waited, paused steps aside. None if none is due.
    oldest_wait: float | None
    # The lanes with due work that none of the live workers knows.
    unserved: tuple[str, ...]

    @property
    def stalled(self) -> bool:
        """Work is overdue, and no worker is alive."""
        return not self.workers and (self.oldest_wait or 0) > GRACE

    def problems(self, limits: Limits) -> Iterator[str]:
        db, wait = repr(self.db), self.oldest_wait or 0
        if self.stalled:
            yield f"Work on {db} is overdue, and no worker is alive. Start `manage.py qcluster`."
        if self.unserved:
            yield f"No live worker on {db} knows the due work of {', '.join(self.unserved)}."
        if limits.max_wait is not None and wait > limits.max_wait:
            yield f"Due work on {db} has waited {wait:,.0f} s, over {limits.max_wait:,.0f} s."
        if len(self.workers) < limits.min_workers:
            yield f"Live workers on {db}: {len(self.workers)}, of {limits.min_workers} wanted."
        if limits.host and all(worker.host != limits.host for worker in self.workers):
            yield f"No worker on the host {limits.host} is alive on {db}."


@dataclass(frozen=True)
class StateHealth:
    name: str
    known: bool
    is_step: bool = False
    is_end: bool = False
    # All that are in the state. Of those, the ones never started (not counted in an end).
    records: Count = Count()
    unstarted: Count = Count()
    # Started, in a state that the code does not have.
    stranded: Count = Count()
    # Started and in a step, with neither a job nor a failure.
    jobless: Count = Count()
    # The state's jobs (step, timers, compensation) that are due and unclaimed, and those claimed.
    backlog: Count = Count()
    running: int = 0
    oldest_wait: float | None = None
    pause: Pause | None = None


@dataclass(frozen=True)
class WorkflowHealth:
    graph: Graph
    db: str
    # The declared states in their order, then the unknown ones that hold records.
    states: tuple[StateHealth, ...]
    # Stored before the model became a workflow, so in no state yet.
    stateless: Count
    failures: Count

    @property
    def unknown(self) -> tuple[StateHealth, ...]:
        """The states that the code does not have, and that hold started records."""
        return tuple(state for state in self.states if state.stranded)

    def total(self, figure: str) -> Count:
        """The sum of one of `StateHealth`'s counts, such as "backlog" or "jobless"."""
        return sum((getattr(state, figure) for state in self.states), Count())


def pulse(db: str) -> Pulse:
    """A handful of small queries, whatever the size of the tables."""
    now, crew = time.time(), census.crew(db)
    pauses = tuple(all_rows(Pause, db).order_by("lane"))
    paused = {pause.lane for pause in pauses}
    heads = census.lane_heads(db).items()
    due = {lane: at for lane, at in heads if at <= now and census.gate_of(lane) not in paused}
    times = list(due.values())
    if not crew.workers:
        # What the last workers had claimed waits too, as nobody is left to reclaim it.
        claimed = all_rows(Job, db).filter(worker__isnull=False)
        times += claimed.values_list("due", flat=True)[:SAMPLE]
    unserved = tuple(lane for lane in due if crew.workers and not crew.knows_lane(lane))
    return Pulse(db, crew.workers, pauses, max(now - min(times), 0) if times else None, unserved)


def of_workflow(records: QuerySet[Any]) -> WorkflowHealth:
    """The figures of these records only. Those of a multi-table child belong to the child."""
    graph = registry.graphs()[records.model._workflow_graph.label]
    db: str = getattr(records, "write_db", None) or records.db
    scope = _Scope(graph, db, records.using(db))
    stored = list(census.stored_states(graph, db))
    states = [scope.state(name, name in stored) for name in dict.fromkeys([*graph.states, *stored])]
    return WorkflowHealth(
        graph,
        db,
        tuple(state for state in states if state.known or state.records),
        stateless=count(scope.in_state("").values(graph.state_field), END_CAP),
        failures=count(scope.about(Failure).values("model"), CAP),
    )


def count(rows: QuerySet[Any, Any], cap: int) -> Count:
    found = rows[: cap + 1].count()
    return Count(min(found, cap), found > cap)


class _Scope:
    def __init__(self, graph: Graph, db: str, records: QuerySet[Any]) -> None:
        self.graph, self.db, self.now = graph, db, time.time()
        self.limited = bool(records.query.where)
        rows = all_rows(graph.model, db)
        # An admin's queryset may have annotations, joins and an order, which no count needs.
        query = records.query
        if self.limited and (query.annotations or query.distinct or len(query.alias_map) > 1):
            rows = rows.filter(pk__in=records.order_by().values("pk"))
        elif self.limited:
            rows = records.order_by()
        self.records = census.own_rows(rows)
        self.heads = census.lane_heads(db)
        pauses = all_rows(Pause, db).filter(model=graph.label)
        self.pauses = {pause.lane: pause for pause in pauses}
        claimed = self.about(Job).filter(worker__isnull=False).values_list("lane")
        self.running: Mapping[str, int] = dict(claimed.annotate(models.Count("id")))

    def about(self, table: type[models.Model]) -> QuerySet[Any]:
        rows = all_rows(table, self.db).filter(model=self.graph.label)
        return self.visible(rows)

    def visible(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        if not self.limited:
            return rows
        text = ExpressionWrapper(OuterRef("record"), models.TextField())
        key = Cast(text, record_pk(self.graph.model).output_field)
        return rows.filter(lookups.found(self.records.filter(pk=key)))

    def in_state(self, state: str) -> QuerySet[Any]:
        # A range and an order keep the planner on the index. For `=` with a limit it would scan
        # the table, hoping to meet the rows early, though the unfinished ones lie at its end.
        field = self.graph.state_field
        return self.records.filter(**{f"{field}__range": (state, state)}).order_by(field)

    def state(self, name: str, occupied: bool) -> StateHealth:
        graph = self.graph
        kind = (name in graph.states, bool(graph.task(name)), graph.is_end(name))
        figures = {**self._work(name), **(self._records(name) if occupied else {})}
        pause = self.pauses.get(lane_name(graph.label, name))
        return StateHealth(name, *kind, pause=pause, **figures)

    def _records(self, name: str) -> dict[str, Any]:
        graph, rows = self.graph, self.in_state(name)
        known, end = name in graph.states, graph.is_end(name)
        total = count(rows.values(graph.state_field), CAP if known and not end else END_CAP)
        if end or not total:
            return {"records": total}
        partial = total.value > SAMPLE
        sample = all_rows(graph.model, self.db).filter(pk__in=rows.values("pk")[:SAMPLE])
        unstarted = sample.aggregate(n=models.Count("pk", filter=Q(state_version=0)))["n"]
        figures = {"records": total, "unstarted": Count(unstarted, partial)}
        if not known:
            some = Count(min(total.value, SAMPLE) - unstarted, partial)
            started = rows.filter(state_version__gt=0).values("pk")
            figures["stranded"] = some if unstarted or not partial else count(started, END_CAP)
        elif graph.task(name):
            jobless = sample.filter(census.lacks_work(graph), state_version__gt=0)
            figures["jobless"] = Count(jobless.count(), partial)
        return figures

    def _work(self, name: str) -> dict[str, Any]:
        own = lane_name(self.graph.label, name)

        def belongs(lane: str) -> bool:
            return lane == own or lane.startswith(f"{own}/")

        backlog = Count()
        firsts: list[float] = []
        for lane in filter(belongs, self.heads):
            if self.heads[lane] <= self.now:
                due = all_rows(Job, self.db).filter(lane=lane, worker=None, due__lte=self.now)
                times = self.visible(due).order_by("due").values_list("due", flat=True)
                backlog += count(times, END_CAP if self.limited else CAP)
                firsts += times[:1] if self.limited else [self.heads[lane]]
        return {
            "backlog": backlog,
            "running": sum(self.running[lane] for lane in filter(belongs, self.running)),
            "oldest_wait": self.now - min(firsts) if firsts else None,
        }
