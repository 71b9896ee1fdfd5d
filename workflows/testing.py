"""Runs workflows in a test: the real executor, in the calling thread, with no cluster."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, connections
from django.db.models import F, Min

from workflows import clock
from workflows.definition import registry
from workflows.definition.graph import ABANDONED, Kind, Task
from workflows.durations import Duration, is_duration, seconds
from workflows.engine import journal, leases
from workflows.engine.calls import Call
from workflows.engine.executor import Executor
from workflows.engine.picker import Picker
from workflows.exceptions import Ignore, RetryAfter, WorkflowError
from workflows.models import Failure, History, Job, Permit
from workflows.models.identity import all_rows
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction

__all__ = ["advance", "drain"]

# A record that needs more jobs than this with no time passing is taken to be in a loop.
MOST_JOBS_A_RECORD = 10_000
_ROUNDING = 1e-5


def drain(
    *, until: str | None = None, raise_errors: bool = False, crash_after: str | None = None
) -> int:
    """Runs all due work, and returns the number of jobs run.

    `until` leaves each record that reaches that state there. `raise_errors` lets a handler's
    exception out, once it has been recorded. `crash_after` names a connector whose result is
    lost once for each record, as if its worker had died.
    """
    return _Drain(until, raise_errors, crash_after).run()


def advance(
    duration: Duration,
    *,
    until: str | None = None,
    raise_errors: bool = False,
    crash_after: str | None = None,
    shift: Callable[[timedelta], object] | None = None,
) -> int:
    """Runs, in order, all that falls due in `duration`. Takes the options of `drain`.

    The clock is left alone. It is the waiting work that is made older, and with it each field
    that a `Timeout(at=)` reads. To move the clock instead, pass time-machine's `traveller.shift`.
    """
    if not is_duration(duration):
        raise ValueError(f"advance() takes seconds or a timedelta, not {duration!r}.")
    runner, left = _Drain(until, raise_errors, crash_after), seconds(duration)
    count = runner.run()
    while left > 0:
        # What has fallen due since the runner last looked is next, with no gap.
        gap = max(_next_work(after=runner.looked_at) - time.time(), 0)
        step = gap + _ROUNDING if gap <= left + 100 * _ROUNDING else left
        (shift or _age)(timedelta(seconds=step))
        left -= min(gap, left)
        count += runner.run()
    return count


def _next_work(after: float) -> float:
    times = [clock.NEVER]
    for db in registry.databases():
        times += Job.objects.using(db).filter(due__gt=after).aggregate(Min("due")).values()
        permits = Permit.objects.using(db).filter(expires__gt=after)
        times += permits.aggregate(Min("expires")).values()
    return min(filter(None, times))


def _age(by: timedelta) -> None:
    past = by.total_seconds()
    for db in registry.databases():
        jobs = Job.objects.using(db).filter(due__lt=clock.NEVER)
        jobs.update(due=F("due") - past, ends=F("ends") - past)
        Failure.objects.using(db).filter(ends__isnull=False).update(ends=F("ends") - past)
        Permit.objects.using(db).update(expires=F("expires") - past)
        for model, name in _deadline_columns(db):
            dated = all_rows(model, db).filter(**{f"{name}__gt": clock.to_datetime(0)})
            dated.update(**{name: F(name) - by})


def _deadline_columns(db: str) -> set[tuple[Any, str]]:
    """Each once, though several models may share it, and only of workflows that run here."""
    started = set(History.objects.using(db).order_by().values_list("model", flat=True).distinct())
    return {
        (graph.model._meta.get_field(name).model, name)
        for label, graph in registry.graphs().items()
        if label in started
        for name, _task in graph.deadlines
    }


class _Drain:
    """The executor's host in a test."""

    # Not all of `BaseException`: Ctrl-C and a test runner's own signals must get through.
    catches: tuple[type[BaseException], ...] = (Exception, SystemExit, asyncio.CancelledError)

    def __init__(self, until: str | None, raise_errors: bool, crash_after: str | None) -> None:
        graphs = registry.graphs().values()
        if until is not None and not any(until in graph.states for graph in graphs):
            raise ValueError(f"until={until!r} is not a state of any workflow.")
        connectors = {task.name for task in registry.tasks().values() if task.connector}
        if crash_after is not None and crash_after not in connectors:
            raise ValueError(f"crash_after={crash_after!r} is not a connector of any workflow.")
        self._until = until
        self._raise_errors = raise_errors
        self._crash_after = crash_after
        self._crashed: set[tuple[str, str, str]] = set()
        self._worker = leases.new_worker_id()
        self._pickers = {
            db: Picker(db, self._worker, self._can_take) for db in registry.databases()
        }
        self._calls: list[Call] = []
        self._errors: list[BaseException] = []
        # Deliveries of events to records that are to stay where they are. All share one lane.
        self._withheld: list[tuple[Executor, JobRow]] = []
        self.looked_at = 0.0

    def run(self) -> int:
        try:
            return self._run_all()
        finally:
            while self._withheld:
                executor, job = self._withheld.pop()
                executor.release(job, job.due)

    def _run_all(self) -> int:
        ran: Counter[tuple[str, str, str]] = Counter()
        while True:
            before, self.looked_at = ran.total(), time.time()
            for db in registry.databases():
                self._run_database(db, ran)
            if ran.total() == before:
                return before

    def _run_database(self, db: str, ran: Counter[tuple[str, str, str]]) -> None:
        picker, executor = self._pickers[db], Executor(db, self)
        picker.forget_holds()
        picker.survey()
        while job := picker.claim():
            if job.kind == Kind.EVENT and job.state == self._until:
                self._withheld.append((executor, job))
                continue
            ran[db, job.model, job.record] += 1
            if ran[db, job.model, job.record] > MOST_JOBS_A_RECORD:
                executor.release(job, job.due)
                raise WorkflowError(f"{job.model} {job.record} loops through {job.state!r}.")
            executor.execute(job)
            while self._calls:
                self._make(self._calls.pop(), executor)
            if self._errors:
                raise self._errors.pop()
            picker.survey()

    def _can_take(self, task: Task) -> bool:
        return self._until != (ABANDONED if task.kind is Kind.UNDO else task.state)

    def _make(self, call: Call, executor: Executor) -> None:
        outcome = self._outcome(call)
        job, record = call.job, (call.db, call.job.model, call.job.record)
        if call.task.name == self._crash_after and record not in self._crashed:
            self._crashed.add(record)
            executor.release(job._replace(crashes=job.crashes + 1), job.due)
        elif isinstance(outcome, BaseException):
            executor.fail(job, outcome, no_effect=call.had_no_effect(outcome))
        elif journal.write_result(call.db, job, outcome, given_up=False):
            executor.execute(job)

    def _outcome(self, call: Call) -> str | BaseException:
        try:
            with self._as_if_committing(call.db):
                try:
                    return call.make()
                except DatabaseError:
                    raise
                except self.catches as error:
                    return error
        except DatabaseError as error:
            return error

    def _as_if_committing(self, db: str) -> AbstractContextManager[object]:
        """A connector's own writes stand even if it raises, and a failed one breaks no more."""
        return Transaction(db, final=True) if connections[db].in_atomic_block else nullcontext()

    def limit(self, job: JobRow, seconds: float) -> AbstractContextManager[None]:
        return nullcontext()

    def picker_after(self, db: str, *, launching: bool = False) -> None:
        return None

    def launch(self, call: Call) -> None:
        self._calls.append(call)

    def failed(self, error: BaseException) -> None:
        if self._raise_errors and not isinstance(error, RetryAfter | Ignore):
            self._errors.append(error)

    def left_claimed(self, db: str) -> None:
        return None
