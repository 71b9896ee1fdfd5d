"""Moves every record of one state to another, for a migration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import F, QuerySet
from django.utils import timezone

from workflows.definition.graph import Graph, Kind, lane_name
from workflows.engine import census, visits
from workflows.engine.history import Entry
from workflows.engine.hold import Hold
from workflows.models import Failure, Job, Pause, Trigger, snapshot
from workflows.models.identity import all_rows, record_key
from workflows.operations.renaming import in_ranges
from workflows.store import records
from workflows.store.transaction import Transaction

BATCH = 200


@dataclass(frozen=True)
class Relocation:
    """An ordinary move for the engine. But the table may not have all the model's columns
    yet, so it reads only the engine's own, and does not call `save()`."""

    graph: Graph
    db: str
    source: str
    target: str
    reason: str

    def run(self) -> None:
        removed = self.source not in self.graph.states
        pause = all_rows(Pause, self.db).filter(model=self.graph.label, step=self.source)
        if removed and self.graph.task(self.target):
            for carried in pause.all():
                carried.lane, carried.step = lane_name(carried.model, self.target), self.target
                carried.save(using=self.db)
        while self._move_some():
            pass
        if removed:
            pause.delete()
            failures = all_rows(Failure, self.db).filter(model=self.graph.label)
            for rows in in_ranges(failures.filter(retry_to=self.source)):
                rows.update(retry_to=self.target)

    def _move_some(self) -> bool:
        graph, field = self.graph, self.graph.state_field
        rows = all_rows(graph.model, self.db).order_by()
        resting = census.own_rows(rows.filter(**{field: self.source}))
        wanted = [field, "state_version", "state_entered_at"]
        wanted += [name for name, task in graph.deadlines if task.state == self.target]
        with Transaction(self.db) as tx:
            batch = list(resting.only(*wanted).select_for_update(no_key=True)[:BATCH])
            started = [record for record in batch if record.state_version]
            rows.filter(pk__in=[record.pk for record in batch]).update(**{field: self.target})
            self._arrive(tx, started, rows.filter(pk__in=[record.pk for record in started]))
        return bool(batch)

    def _arrive(self, tx: Transaction, batch: Sequence[Any], rows: QuerySet[Any]) -> None:
        graph, now = self.graph, timezone.now()
        rows.update(state_version=F("state_version") + 1, state_entered_at=now)
        keys = [record_key(graph.model, record.pk, self.db) for record in batch]
        self._account_for_calls(keys)
        for record, key in zip(batch, keys, strict=True):
            columns = {graph.state_field: self.target, "state_entered_at": now}
            columns["state_version"] = record.state_version + 1
            record.__dict__.update(columns)
            snapshot.update(record, columns)
            matters = tx.ask(records.OPEN_MATTERS(key, graph.label))[0]
            with Hold(tx, graph, record, key, matters) as hold:
                entry = Entry("migration", Trigger.MANUAL, reason=self.reason)
                visits.arrive(hold, self.source, entry)

    def _account_for_calls(self, keys: Sequence[str]) -> None:
        """A call's job outlives its visit, and no new worker would take it from a removed lane."""
        late = self.graph.errand(Kind.LATE)
        calls = all_rows(Job, self.db).filter(model=self.graph.label, record__in=keys, calling=True)
        calls.exclude(lane__in=self.graph.tasks).update(lane=late.lane, kind=late.kind.value)
