"""A locked record. Everything that changes a run takes one."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self, TypeVar

from django.db.models import Model, QuerySet

from workflows.definition.graph import Graph, Task
from workflows.exceptions import WorkflowError
from workflows.models import Failure, Job
from workflows.models.identity import all_rows, record_key
from workflows.store import jobs, records, rows
from workflows.store.jobs import JobRow
from workflows.store.statement import Query, Rows
from workflows.store.transaction import Transaction

M = TypeVar("M", bound=Model)
NOTHING_OPEN = (False, False, 0)


class Hold:
    """`matters` is a row of `records.OPEN_MATTERS`. It spares most moves any further query."""

    # The job that is being run, if one is, and the claimed job that its worker goes on with.
    job: JobRow | None = None
    kept: JobRow | None = None
    # Whether the worker would run this task next, so that its job need not queue.
    may_keep: Callable[[Task], bool] | None = None
    # True during the `save()` that writes a move.
    moving = False
    _spare: JobRow | None = None

    def __init__(
        self, tx: Transaction, graph: Graph, record: Any, key: str, matters: Sequence[Any]
    ) -> None:
        self.tx = tx
        self.db = tx.db
        self.graph = graph
        self.record = record
        self.key = key
        # Rows that came with the lock, for the first `load` of their table.
        self.read_ahead: dict[type[Model], Rows] = {}
        self.had_failures, self.has_events, self.loose_results = matters[:3]

    def __enter__(self) -> Self:
        self.record._workflow_hold = self
        _holds(self.tx.connection).append(self)
        return self

    def __exit__(self, error: object, *details: object) -> None:
        self.record._workflow_hold = None
        _holds(self.tx.connection).remove(self)
        if self._spare and error is None:
            self.tx.later(jobs.DELETE(self._spare.id))

    def __str__(self) -> str:
        return f"{self.graph.model._meta.label} {self.record.pk}"

    @property
    def state(self) -> str:
        return str(self.record.__dict__[self.graph.state_field])

    @cached_property
    def failures(self) -> list[Failure]:
        """The open failures. `inbox` keeps the list true."""
        return self.load(Failure) if self.had_failures else []

    def load(self, table: type[M]) -> list[M]:
        """The record's rows in one of the engine's tables, oldest first."""
        found = self.read_ahead.pop(table, None)
        if found is None:
            found = self.tx.ask(rows.of_record(table, self.db)(self.key, self.graph.label))
        return [rows.reader(table, self.db).build(row, self.tx.connection) for row in found]

    def rows(self, table: type[M]) -> QuerySet[M]:
        self.tx.flush()
        found = all_rows(table, self.db).filter(model=self.graph.label, record=self.key)
        return found.exclude(pk=self._spare.id) if table is Job and self._spare else found

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        """While users' code runs, which may set any field but the state."""
        state = self.state
        self.record._workflow_running = name
        try:
            yield
        finally:
            self.record._workflow_running = None
        if self.state != state:
            raise WorkflowError(
                f"{self}: {name} set the state to {self.state!r} itself. "
                f"Declare the move with next=, goto= or target= instead."
            )

    def finish_job(self) -> None:
        """The job is done. Its row serves the next one, if there is a next one."""
        self._spare, self.job = self.job or self._spare, None

    def schedule(self, task: Task, due: float, *, at_once: bool = False, **fields: Any) -> None:
        """Gives the record a job, for the visit that it is in."""
        fields["key"] = fields.get("key") or jobs.new_key()
        about = (self.graph.label, self.key, task.lane, task.kind.value, due)
        visit = (self.state, self.record.state_version)
        spare, self._spare = self._spare, None
        if spare is None:
            self._queue(JobRow(*about, *visit, **fields), jobs.insert)
        elif at_once and self.may_keep and self.may_keep(task):
            fields.update(worker=spare.worker, claim=spare.claim + 1, id=spare.id)
            self._keep(JobRow(*about, *visit, **fields))
        else:
            job = JobRow(*about, *visit, claim=spare.claim + 1, id=spare.id, **fields)
            self._queue(job, jobs.rewrite)

    def put_back(self, job: JobRow, due: float) -> None:
        """The job, as changed, runs again later."""
        held, self.job = self.job, None
        changed = job._replace(due=due, claim=job.claim + 1, calling=False)
        next_attempt_is_due = held and job.attempt > held.attempt and due <= time.time()
        if next_attempt_is_due and self.may_keep and self.may_keep(self.graph.tasks[job.lane]):
            self._keep(changed)
        else:
            self._queue(changed._replace(worker=None), jobs.rewrite)

    def end_jobs(self) -> None:
        """Cancels the visit's jobs, but for calls in flight."""
        spared = self._spare.id if self._spare else 0
        self.tx.later(jobs.END_VISIT(self.key, self.graph.label, spared))

    def _keep(self, job: JobRow) -> None:
        self.kept = job
        self.tx.later(jobs.rewrite(job))

    def _queue(self, job: JobRow, statement: Callable[[JobRow], Query]) -> None:
        self.tx.later(statement(job))
        self.tx.hint(job.lane)


def _holds(connection: Any) -> list[Hold]:
    held: list[Hold] = connection.__dict__.setdefault("_workflows_holds", [])
    return held


def refuse_if_held(record: Any, graph: Graph, key: str, connection: Any) -> None:
    """A call from inside a move would move the record twice."""
    held = any(hold.key == key and hold.graph.label == graph.label for hold in _holds(connection))
    if held or record._workflow_running:
        raise WorkflowError(
            f"{record._meta.label} {record.pk} is in the middle of a handler or a transition, so "
            f"it cannot be moved from there. Return Goto(...) or Fail(...), or make the call "
            f"in transaction.on_commit()."
        )


@contextmanager
def locked(graph: Graph, db: str, pk: Any, *, savepoint: bool = True) -> Iterator[Hold]:
    """Locks and loads a record, waiting for it if need be. Raises the model's `DoesNotExist`."""
    tx = locking(graph, db, pk, savepoint=savepoint)
    with tx:
        record = rows.reader(graph.model, db).build(locked_row(tx, graph, pk), tx.connection)
        with Hold(tx, graph, record, record_key(graph.model, pk, db), tx.opened[1][0]) as hold:
            yield hold


def locking(graph: Graph, db: str, pk: Any, *, savepoint: bool = True) -> Transaction:
    """A transaction that opens with the record's row and its open matters."""
    return Transaction(
        db,
        rows.reader(graph.model, db).lock(rows.database_pk(graph.model, pk, db)),
        records.OPEN_MATTERS(record_key(graph.model, pk, db), graph.label),
        savepoint=savepoint,
    )


def locked_row(tx: Transaction, graph: Graph, pk: Any) -> Any:
    if not tx.opened[0]:
        raise graph.model.DoesNotExist(f"{graph.model._meta.label} {pk} has been deleted.")
    return tx.opened[0][0]
