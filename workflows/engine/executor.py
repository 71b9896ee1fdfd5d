"""A claimed job's life: lock, perform, commit; and if that raises, the failure decision."""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Protocol, TypeVar

from django.db import connections

from workflows.conf import config
from workflows.definition import registry
from workflows.definition.graph import Graph, Kind, Task
from workflows.engine import chores, failing, inbox, journal, limits, performing
from workflows.engine.calls import Call, overrun
from workflows.engine.chain import Chain
from workflows.engine.hold import Hold
from workflows.engine.picker import Picker, known_task
from workflows.engine.time_limits import Overrun
from workflows.errors import ErrorInfo, capture
from workflows.models import Execution
from workflows.models.identity import all_rows
from workflows.store import hints, jobs, records, rows, workers
from workflows.store.faults import is_conflict
from workflows.store.jobs import JobRow
from workflows.store.pipeline import Pipeline
from workflows.store.session import session_of
from workflows.store.slots import discard_connections
from workflows.store.transaction import Transaction, run

logger = logging.getLogger("workflows")

# How long a job waits when someone else has its record locked, and a chore that has failed.
RECORD_BUSY = 0.1
CHORE_FAILED = 10
# What is left of a time limit, at the least, to read a commit's answer after a pause.
LEAST_TO_COMMIT = 0.05

T = TypeVar("T")
# Work that yields a pipeline on which it has sent a request, and reads the answer on resuming.
Pausing = Generator[Pipeline, None, T]


def finish(work: Pausing[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as ended:
        result: T = ended.value
        return result


class Host(Protocol):
    """What differs between a cluster's worker, its helper threads, and `drain()`."""

    # What counts as a job's failure. Anything else that is raised passes through.
    catches: tuple[type[BaseException], ...]

    def limit(self, job: JobRow, seconds: float) -> AbstractContextManager[None]:
        """Raises `Overrun` in the block if it lasts longer."""

    def picker_after(self, db: str, *, launching: bool = False) -> Picker | None:
        """The picker to claim the next job with, if one is wanted with this commit."""

    def launch(self, call: Call) -> None:
        """Makes the call, and sees it journaled and settled."""

    def failed(self, error: BaseException) -> None:
        """A job's error has been recorded."""

    def left_claimed(self, db: str) -> None:
        """A job could not be released just now."""


class _NotHeld(Exception):
    """The record is locked by someone else or gone, or the claim is."""


class _Recalled(Exception):
    """The job is to go back to its place in the queue, untouched."""


class _Stopped(Exception):
    """Carries a handler's `StopIteration`, which Python does not let out of a generator."""


def _as_raised(error: BaseException) -> BaseException:
    return error.args[0] if isinstance(error, _Stopped) else error


class Executor:
    """Raises only if the database cannot record a job's end. The job then stays claimed."""

    def __init__(self, db: str, host: Host, *, pauses: bool = False) -> None:
        self.db = db
        self.host = host
        self._pauses = pauses
        # Set in a pause, to go on in another thread: it reads its answer, and gives up its job.
        self.is_recalled = False
        self.chain = Chain(db)

    def execute(self, job: JobRow) -> JobRow | None:
        """Runs one claimed job. Returns the next, to be run at once, if its commit claimed one."""
        return finish(self.executing(job))

    def fail(self, job: JobRow, error: BaseException, *, no_effect: bool = False) -> None:
        """Records a job's error, in a transaction of its own."""
        finish(self._failing(job, error, no_effect=no_effect))

    def executing(self, job: JobRow) -> Pausing[JobRow | None]:
        task = known_task(job.lane)
        assert task
        session = session_of(connections[self.db])
        try:
            if task.kind is Kind.CHORE:
                self._do_chore(job)
                return None
            following, call = yield from self._commit(job, task, performing.perform, wait=False)
        except _NotHeld:
            self._step_back(job, task)
            return None
        except _Recalled:
            self.release(job, job.due)
            return None
        except Overrun as stopped:
            # It may have struck halfway through anything that they were doing.
            discard_connections()
            too_long = overrun(task).with_traceback(stopped.__traceback__)
            return (yield from self._failing(job, too_long))
        except self.host.catches as error:
            if session.lost:
                raise
            return (yield from self._failing(job, _as_raised(error)))
        if call:
            self.host.launch(call)
        elif task.limited:
            limits.handler_ended(self.db, job)
        return following

    def _failing(
        self, job: JobRow, error: BaseException, *, no_effect: bool = False
    ) -> Pausing[JobRow | None]:
        task = known_task(job.lane)
        assert task
        if task.kind is Kind.CHORE:
            logger.error("The chore %r failed, and will run again.", task.name, exc_info=error)
            self.release(job, time.time() + (0 if is_conflict(error) else CHORE_FAILED))
            self.host.failed(error)
            return None
        record_it = partial(_record_failure, error=error, no_effect=no_effect)
        session, following = session_of(connections[self.db]), None
        try:
            following, _call = yield from self._commit(job, task, record_it, wait=True)
        except _NotHeld:
            self._step_back(job, task)
        except (Exception, SystemExit, Overrun) as problem:
            if isinstance(problem, Overrun):
                discard_connections()
            elif session.lost or is_conflict(problem):
                raise
            self._set_aside(job, task, problem, capture(error, task.name))
        limits.handler_ended(self.db, job)
        self.host.failed(error)
        return following

    def _commit(
        self, job: JobRow, task: Task, work: Callable[..., Call | None], *, wait: bool
    ) -> Pausing[tuple[JobRow | None, Call | None]]:
        """Locks the record and then its job, does the work, and commits it with the next claim."""
        seconds = config().TIME_LIMIT if wait or task.connector else task.time_limit
        tx = self.chain.begin(job, task, wait=wait)
        if self._pauses and not wait and (sent := tx.begin_early()):
            yield sent
        with ExitStack() as timed, tx:
            if self.is_recalled:
                raise _Recalled
            hold = self._hold(tx, registry.graphs()[task.graph_label], job)
            # The limit covers the commit, which may wait for a lock too, but not its hooks.
            ends = time.monotonic() + seconds
            timed.enter_context(self.host.limit(job, seconds))
            tx.before_hooks = timed.close
            try:
                with hold:
                    call = work(hold, task, job)
            except Exception as error:
                tx.is_followed = not wait
                if isinstance(error, StopIteration):
                    raise _Stopped(error) from error
                raise
            finally:
                tx.session.forget_cursors()
            picker = self._picker(job, launching=call is not None)
            # A call is launched, and a permit cut short, between this commit and the next job.
            self.chain.link(hold, picker, opens=call is None and not task.limited)
            if self._pauses and (sent := tx.commit_early()):
                timed.close()
                left = max(ends - time.monotonic(), LEAST_TO_COMMIT)
                yield sent
                if not self.is_recalled:
                    timed.enter_context(self.host.limit(job, left))
        return self.chain.following(hold, on_own_thread=not self.is_recalled), call

    def _picker(self, job: JobRow, *, launching: bool = False) -> Picker | None:
        return None if job.crashes else self.host.picker_after(self.db, launching=launching)

    def _hold(self, tx: Transaction, graph: Graph, job: JobRow) -> Hold:
        """The hold that the rows of the opening give."""
        _mark, found, matters, *journaled = tx.opened
        # Another worker's claim may have brushed against the job, and locked it in passing.
        if found and not matters and tx.ask(jobs.LOCK_OWN(job.id, job.worker, job.claim)):
            matters, journaled = tx.ask(records.OPEN_MATTERS(job.record, job.model)), []
        if not found or not matters:
            raise _NotHeld
        record = rows.reader(graph.model, self.db).build(found[0], tx.connection)
        hold = Hold(tx, graph, record, job.record, matters[0])
        hold.job, hold.may_keep = job, partial(self._may_keep, job)
        if journaled:
            hold.read_ahead[Execution] = journaled[0]
        return hold

    def _may_keep(self, job: JobRow, task: Task) -> bool:
        return self.chain.may_keep(self._picker(job), task)

    def _do_chore(self, job: JobRow) -> None:
        opening = (workers.MARK(job.worker), jobs.LOCK_OWN(job.id, job.worker, job.claim))
        with Transaction(self.db, *opening, final=True) as tx:
            if tx.opened[1]:
                with self.host.limit(job, config().TIME_LIMIT):
                    chores.perform(tx, job)

    def _step_back(self, job: JobRow, task: Task) -> None:
        model = registry.graphs()[task.graph_label].model
        if all_rows(model, self.db).filter(pk=job.record).exists():
            self.release(job, time.time() + RECORD_BUSY)
        else:
            run(self.db, *records.forget(job.record, job.model))
        limits.handler_ended(self.db, job)

    def release(self, job: JobRow, due: float) -> None:
        if run(self.db, jobs.POSTPONE(due, job.crashes, job.id, job.worker, job.claim))[0]:
            hints.send(self.db, job.lane)
        else:
            self.host.left_claimed(self.db)

    def _set_aside(self, job: JobRow, task: Task, problem: BaseException, info: ErrorInfo) -> None:
        """The record or the job cannot even be read or saved. Open a failure without either."""
        second = capture(problem, task.name)
        if second.message != info.message:
            trail = f"{info.traceback}\nRecording that error failed too:\n\n{second.traceback}"
            info = ErrorInfo(info.message, task.name, info.exception, trail)
        graph = registry.graphs()[task.graph_label]
        opening = (workers.MARK(job.worker), jobs.LOCK_OWN(job.id, job.worker, job.claim))
        with Transaction(self.db, *opening, final=True) as tx:
            if tx.opened[1]:
                cause = inbox.Cause.of(job, info, problem)
                inbox.create(tx, graph, job.record, job.state, failing.failure_kind(task), cause)
                tx.later(jobs.DELETE(job.id))


def _record_failure(
    hold: Hold, task: Task, job: JobRow, *, error: BaseException, no_effect: bool
) -> None:
    info = capture(error, task.name)
    if no_effect:
        outcomes = (Execution.Outcome.UNKNOWN, Execution.Outcome.REFUSED)
        journal.change(hold, job.key, *outcomes, job.version)
    if performing.is_outdated(hold, task, job):
        performing.close_outdated(hold, job, info)
        return
    # A job that replayed an earlier visit's result fails under that result's key.
    if task.connector and not job.calling and (execution := journal.find(hold, task, job)):
        job = job._replace(key=execution.key)
    failing.fail(hold, task, job, error, info)
