"""Starts the runs of records that were stored without one."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import models
from django.db.models import Q, QuerySet
from django.utils import timezone

from workflows.definition.declarations import Timeout
from workflows.definition.graph import Graph, Task
from workflows.durations import seconds
from workflows.engine import census, starting
from workflows.engine.hold import locked
from workflows.models import Event, snapshot
from workflows.models.identity import all_rows
from workflows.store.transaction import Transaction

BATCH = 1_000
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Preview:
    # How many would start in each state.
    states: Mapping[str, int]
    # For each timer that is already due for some of them, for how many.
    firing: Mapping[Task, int]
    # How many cannot start, by the state that they are in, which the code does not have.
    unknown: Mapping[str, int]

    @property
    def total(self) -> int:
        return sum(self.states.values())


@dataclass(frozen=True)
class Adoption:
    """Each record starts in the state that it has. One with none starts in `into`."""

    graph: Graph
    db: str
    condition: Q
    into: str = ""

    def preview(self) -> Preview:
        graph, states, unknown = self.graph, dict.fromkeys(self.graph.states, 0), {}
        by_state = self._unstarted().values_list(graph.state_field).annotate(models.Count("pk"))
        for stored, count in by_state.order_by():
            if (state := stored or self._first) in states:
                states[state] += count
            else:
                unknown[state] = count
        states = {state: count for state, count in states.items() if count}
        tasks = [task for state in states for task in graph.on_entry[state]]
        firing = {task: self._firing(task, states[task.state]) for task in tasks}
        return Preview(states, {task: count for task, count in firing.items() if count}, unknown)

    def start(self, progress: Progress, *, size: int = BATCH, pace: float = 0) -> int:
        """Starts them, at most one every `pace` seconds on average. Returns how many."""
        startable = self._unstarted().filter(self._starting_in(*self.graph.states))
        started = 0
        for pks in paced(startable, size, pace):
            with Transaction(self.db) as tx:
                together = self._start_together(tx, startable.filter(pk__in=pks))
            started += len(together) + sum(self._start_one(pk) for pk in pks if pk not in together)
            progress(len(pks))
        return started

    @property
    def _first(self) -> str:
        return self.into or self.graph.initial

    def _unstarted(self) -> QuerySet[Any]:
        return matching(self.graph, self.db, self.condition).filter(state_version=0)

    def _starting_in(self, *states: str) -> Q:
        field = self.graph.state_field
        stateless = Q((field, "")) | Q((field, None)) if self._first in states else Q()
        return Q((f"{field}__in", states)) | stateless

    def _firing(self, task: Task, of: int) -> int:
        timer = task.timer
        if not isinstance(timer, Timeout):
            return 0
        if not timer.at:
            return 0 if seconds(timer.after or 0) else of
        passed = Q((f"{timer.at}__lte", timezone.now()))
        return self._unstarted().filter(self._starting_in(task.state), passed).count()

    def _start_together(self, tx: Transaction, records: QuerySet[Any]) -> set[Any]:
        """As `bulk_create` starts runs: without `save()`, so no `auto_now` column changes."""
        graph, now = self.graph, timezone.now()
        # Waiting for one record while holding the others could deadlock.
        free = list(records.select_for_update(skip_locked=True, no_key=True).order_by("pk"))
        rows = all_rows(graph.model, self.db).filter(pk__in=[record.pk for record in free])
        waiting = rows.filter(census.has(Event, graph.label, status=Event.Status.KEPT))
        with_events = set(waiting.values_list("pk", flat=True))
        by_state: dict[str, list[Any]] = {}
        for record in free:
            if record.pk not in with_events:
                state = getattr(record, graph.state_field) or self._first
                by_state.setdefault(state, []).append(record)
        for state, group in by_state.items():
            columns = {graph.state_field: state, "state_version": 1, "state_entered_at": now}
            all_rows(graph.model, self.db).filter(pk__in=[r.pk for r in group]).update(**columns)
            for record in group:
                record.__dict__.update(columns)
                snapshot.update(record, columns)
            starting.start_all_inserted(tx, group)
        return {record.pk for group in by_state.values() for record in group}

    def _start_one(self, pk: Any) -> bool:
        """A record that someone else had locked, or that has events waiting for it."""
        try:
            with locked(self.graph, self.db, pk) as hold:
                wanted = self._unstarted().filter(self._starting_in(*self.graph.states), pk=pk)
                if not wanted.exists():
                    return False
                values, field = hold.record.__dict__, self.graph.state_field
                values[field] = values[field] or self._first
                starting.start_stored(hold)
        except ObjectDoesNotExist:
            return False
        return True


def matching(graph: Graph, db: str, condition: Q) -> QuerySet[Any]:
    """The workflow's own records that meet the condition, each once, and with no join to lock."""
    rows = all_rows(graph.model, db).order_by()
    found = rows.filter(condition)
    if len(found.query.alias_map) > 1:
        found = rows.filter(pk__in=found.values("pk"))
    return census.own_rows(found)


def paced(records: QuerySet[Any], size: int, pace: float = 0) -> Iterator[Sequence[Any]]:
    """The records' keys in batches. Lost time is not made up, which would be a burst."""
    size = min(size, math.ceil(1 / pace)) if pace else size
    keys = records.order_by("pk").values_list("pk", flat=True)
    page = list(keys[:size])
    while page:
        next_at = time.monotonic() + pace * len(page)
        yield page
        page = list(keys.filter(pk__gt=page[-1])[:size]) if len(page) == size else []
        if page:
            time.sleep(max(next_at - time.monotonic(), 0))
