"""Runs workflows in a test: the real executor, in the calling thread, with no cluster."""

import asyncio
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext

from django.db import DatabaseError, connections
from django.db.models import F, Min

from workflows import clock
from workflows.definition import registry
from workflows.definition.graph import Task
from workflows.durations import Duration, is_duration, seconds
from workflows.engine import journal, leases
from workflows.engine.calls import Call
from workflows.engine.executor import Executor
from workflows.engine.picker import Picker
from workflows.exceptions import Ignore, RetryAfter, WorkflowError
from workflows.models import Job, Permit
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
) -> int:
    """Runs, in order, all that falls due in `duration`. Takes the options of `drain`.

    The clock is left alone: it is the waiting work that is made older.
    """
    if not is_duration(duration):
        raise ValueError(f"advance() takes seconds or a timedelta, not {duration!r}.")
    runner, left = _Drain(until, raise_errors, crash_after), seconds(duration)
    count = runner.run()
    while left > 0:
        gap = _time_to_next_work()
        step = gap + _ROUNDING if gap <= left + 100 * _ROUNDING else left
        _age(step)
        left -= min(gap, left)
        count += runner.run()
    return count


def _time_to_next_work() -> float:
    now, times = time.time(), [clock.NEVER]
    for db in registry.databases():
        times += Job.objects.using(db).filter(due__gt=now).aggregate(Min("due")).values()
        times += Permit.objects.using(db).filter(expires__gt=now).aggregate(Min("expires")).values()
    return min(filter(None, times)) - now


def _age(by: float) -> None:
    for db in registry.databases():
        jobs = Job.objects.using(db).filter(due__lt=clock.NEVER)
        jobs.update(due=F("due") - by, ends=F("ends") - by)
        Permit.objects.using(db).update(expires=F("expires") - by)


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
        self._calls: list[Call] = []

    def run(self) -> int:
        ran: Counter[tuple[str, str, str]] = Counter()
        while True:
            before = ran.total()
            for db in registry.databases():
                self._run_database(db, ran)
            if ran.total() == before:
                return before

    def _run_database(self, db: str, ran: Counter[tuple[str, str, str]]) -> None:
        picker, executor = Picker(db, self._worker, self._can_take), Executor(db, self)
        picker.survey()
        while job := picker.claim():
            ran[db, job.model, job.record] += 1
            if ran[db, job.model, job.record] > MOST_JOBS_A_RECORD:
                executor.release(job, job.due)
                raise WorkflowError(f"{job.model} {job.record} loops through {job.state!r}.")
            executor.execute(job)
            while self._calls:
                self._make(self._calls.pop(), executor)
            picker.survey()

    def _can_take(self, task: Task) -> bool:
        return task.state != self._until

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

    def picker_after(self, db: str, job: JobRow) -> None:
        return None

    def launch(self, call: Call) -> None:
        self._calls.append(call)

    def failed(self, error: BaseException) -> None:
        if self._raise_errors and not isinstance(error, RetryAfter | Ignore):
            raise error

    def left_claimed(self, db: str) -> None:
        return None
