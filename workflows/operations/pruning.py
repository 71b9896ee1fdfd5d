"""Deletes what the engine keeps about runs that ended long ago. The records themselves stay.

It walks the engine's tables and not the records, so runs that are already pruned cost nothing.
"""

import json
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from django.db.models import Model, Q, QuerySet, TextField
from django.db.models.functions import Cast

from workflows import clock
from workflows.definition import registry
from workflows.definition.graph import Graph, Kind
from workflows.durations import Duration, is_duration, seconds
from workflows.engine import census, chores
from workflows.exceptions import WorkflowError
from workflows.models import Batch, Event, Execution, Failure, History, Job, Permit
from workflows.models.identity import all_rows, record_key
from workflows.models.queryset import labels
from workflows.operations import spelling
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction

logger = logging.getLogger("workflows")

BATCH = 1_000
# History goes first, as nearly every run has some: little is left for the later walks.
_TABLES: tuple[type[Model], ...] = (History, Execution, Event, Failure, Job)


@dataclass(frozen=True)
class Pruning:
    """What to prune, and how far that has come."""

    # Seconds since the epoch.
    before: float
    # Only these workflows; if empty, all that are installed.
    labels: Collection[str] = ()
    size: int = BATCH
    dry_run: bool = False
    table: int = 0
    after: str | None = None

    def run(self, db: str, progress: Callable[[int], object]) -> Counter[str]:
        """Returns how many runs, and rows of each table, went."""
        tally: Counter[str] = Counter()
        position: Pruning | None = self
        while position:
            with Transaction(db):
                position = position.piece(db, tally, progress)
        return tally

    def piece(
        self, db: str, tally: Counter[str], progress: Callable[[int], object] = bool
    ) -> "Pruning | None":
        """One batch, in the caller's transaction. Returns where to go on."""
        if self.table == len(_TABLES):
            return self if self._clear_rest(db, tally) else None
        page = self._page(db)
        if not page:
            return replace(self, table=self.table + 1, after=None)
        keys = defaultdict(set)
        for key, label in page:
            keys[label].add(key)
        # A workflow that this code lacks may be a newer release's, so its rows are left alone.
        for label in keys.keys() & registry.graphs().keys() & set(self.labels or keys):
            _Batch(self, registry.graphs()[label], db, tally).prune(keys[label])
        progress(len(page))
        return replace(self, after=page[-1][0])

    @property
    def cutoff(self) -> datetime | None:
        return clock.to_datetime(self.before)

    def _page(self, db: str) -> list[tuple[str, str]]:
        rows = all_rows(_TABLES[self.table], db).order_by("record", "model")
        pairs = rows.values_list("record", "model").distinct()
        ahead = pairs if self.after is None else pairs.filter(record__gt=self.after)
        page = list(ahead[: self.size])
        # Other workflows may have a record under the last key too.
        return page and list(dict.fromkeys([*page, *pairs.filter(record=page[-1][0])]))

    def _clear_rest(self, db: str, tally: Counter[str]) -> bool:
        """Spent permits and ended batches. True while there may be more."""
        ended = Q(finished_at__lt=self.cutoff) | Q(stopped_at__lt=self.cutoff)
        spent = Q(expires__lte=time.time())
        more = False
        for table, condition in () if self.labels else ((Permit, spent), (Batch, ended)):
            rows = all_rows(table, db).filter(condition)
            if not self.dry_run:
                rows = rows.filter(pk__in=list(rows.values_list("pk", flat=True)[: self.size]))
            more |= _delete(rows, tally, self.dry_run) == self.size and not self.dry_run
        return more


def plan(older_than: str | Duration, workflows: Iterable[str] = (), **options: Any) -> Pruning:
    """From an age or a date, and workflows' names, as people type them."""
    if isinstance(older_than, str):
        before = spelling.moment(older_than, long=True).timestamp()
    elif is_duration(older_than):
        before = time.time() - seconds(older_than)
    else:
        raise WorkflowError(f"{older_than!r} is no age. Write it like '90 days'.")
    if before > time.time():
        raise WorkflowError(f"{older_than!r} is in the future, so no history would be kept.")
    named = (spelling.workflow(name).model for name in workflows)
    return Pruning(before, sorted({label for one in named for label in labels(one)}), **options)


def _delete(rows: QuerySet[Any], tally: Counter[str], dry_run: bool) -> int:
    meta = rows.model._meta
    count = rows.count() if dry_run else rows.delete()[1].get(meta.label, 0)
    tally[meta.model_name] += count
    return count


class _Batch:
    """Some records of one workflow."""

    def __init__(self, pruning: Pruning, graph: Graph, db: str, tally: Counter[str]) -> None:
        self.pruning, self.graph, self.db, self.tally = pruning, graph, db, tally

    def prune(self, keys: set[str]) -> None:
        if self.pruning.dry_run:
            # Nothing has gone, so an earlier table's walk has counted these.
            for table in _TABLES[: self.pruning.table]:
                keys = keys - self._having(table, keys)
        pks = census.primary_keys(self.graph, keys)
        records = all_rows(self.graph.model, self.db).filter(pk__in=pks).order_by()
        stored = set(self._states(records))
        if deleted := keys - stored:
            self._forget(deleted, records)
        self._trim(records)

    def _forget(self, keys: set[str], records: QuerySet[Any]) -> None:
        # Asked again in the same statement, in case a new record has taken the key since.
        present = records.values(key=Cast("pk", TextField()))
        for table in _TABLES:
            self._delete(self._about(table, keys).exclude(record__in=present))
        self.tally["deleted records"] += len(keys)

    def _trim(self, records: QuerySet[Any]) -> None:
        graph = self.graph
        ends = Q((f"{graph.state_field}__in", list(filter(graph.is_end, graph.states))))
        ended = records.filter(ends, state_version__gt=0, state_entered_at__lt=self.pruning.cutoff)
        if not self.pruning.dry_run:
            ended = ended.select_for_update(skip_locked=True, no_key=True)
        states = self._states(ended)
        keys = set(states)
        keys -= self._having(Failure, keys) | self._having(Job, keys)
        keys -= self._having(Execution, keys, undo=Execution.Undo.DUE)
        if not keys:
            return
        resumable = {key for key in keys if _may_resume(graph, states[key])}
        gone = (
            self._about(History, keys),
            self._about(Execution, keys).exclude(Q(record__in=resumable) & _still_needed(graph)),
            self._about(Event, keys).exclude(status=Event.Status.KEPT),
        )
        runs = {key for rows in gone for key in rows.order_by().values_list("record", flat=True)}
        self.tally["runs"] += len(runs)
        for rows in gone:
            self._delete(rows)

    def _states(self, records: QuerySet[Any]) -> dict[str, str]:
        found = records.values_list("pk", self.graph.state_field)
        return {record_key(self.graph.model, pk, self.db): state for pk, state in found}

    def _about(self, table: type[Model], keys: Collection[str]) -> QuerySet[Any]:
        return all_rows(table, self.db).filter(model=self.graph.label, record__in=keys)

    def _having(self, table: type[Model], keys: set[str], **conditions: Any) -> set[str]:
        rows = self._about(table, keys).filter(**conditions).order_by()
        return set(rows.values_list("record", flat=True).distinct())

    def _delete(self, rows: QuerySet[Any]) -> None:
        _delete(rows, self.tally, self.pruning.dry_run)


def _may_resume(graph: Graph, end: str) -> bool:
    return not all(map(graph.is_end, graph.reachable([end])))


def _still_needed(graph: Graph) -> Q:
    """What a run that resumes needs: the keys that are in doubt, and what it might yet undo."""
    undoable = [task.gate for task in graph.tasks.values() if task.kind is Kind.UNDO]
    unsettled = Q(outcome__in=[Execution.Outcome.UNKNOWN, Execution.Outcome.RETURNED])
    return (unsettled & Q(superseded=False)) | Q(lane__in=undoable, undo="")


def start_on_cluster(pruning: Pruning, db: str) -> bool:
    """Leaves it to the workers, a batch at a time. False if they are still at an earlier one."""
    with Transaction(db) as tx:
        waiting = all_rows(Job, db).filter(model=_TASK.graph_label, record="0", lane=_TASK.lane)
        earlier = (json.loads(data)["pruning"] for data in waiting.values_list("data", flat=True))
        if any(one["labels"] == list(pruning.labels) for one in earlier):
            return False
        _schedule(tx, pruning, Counter())
    return True


def _schedule(tx: Transaction, pruning: Pruning, tally: Counter[str]) -> None:
    notes = json.dumps({"pruning": asdict(pruning), "tally": tally})
    chores.schedule(tx, _TASK, time.time(), 0, notes)


def _piece(tx: Transaction, job: JobRow) -> None:
    tally = Counter(job.notes["tally"])
    if following := Pruning(**job.notes["pruning"]).piece(tx.db, tally):
        _schedule(tx, following, tally)
    else:
        logger.info("Pruned %d runs on %r.", tally["runs"], tx.db, extra={"pruned": dict(tally)})


_TASK = chores.register("prune", _piece)
