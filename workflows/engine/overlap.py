"""Under a backlog, a worker runs one job's handler while the database commits another's.

Handlers still run one at a time, on the main thread, each in a transaction of its own. Each job
under way has a slot, with its own connection, and pauses there when it would wait for an answer.
A paused job may hold its record's lock, so when the running one turns out slow, or waits for
that very lock, a watchman recalls the others.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from django.db import Error, connections

from workflows.engine.executor import Executor, Host, Pausing, finish
from workflows.engine.picker import Picker, known_task
from workflows.engine.threads import LINGER, SETTLERS
from workflows.store import workers
from workflows.store.faults import is_conflict
from workflows.store.jobs import JobRow
from workflows.store.pipeline import Pipeline
from workflows.store.session import session_of
from workflows.store.slots import Slot
from workflows.store.transaction import Transaction

# Connections beside the worker's own: as many as its connectors' clerk and settlers would take.
SPARES = SETTLERS + 1
# It begins after this many jobs in a row that each took less than `QUICK` seconds.
WARM_UP = 20
QUICK = 0.05
# How long it is not tried again after a recall, or when the database does not allow for it.
COOL_OFF = 2.0


class Owner(Host, Protocol):
    """The worker."""

    @property
    def may_overlap(self) -> bool: ...
    def left_claimed(self, db: str, suspect: JobRow | None = None) -> None: ...


@dataclass(eq=False)
class _Turn:
    """A slot's jobs, and once they have paused, the pipeline that they wait for."""

    slot: Slot
    executor: Executor
    work: Pausing[None]
    awaited: Pipeline = field(init=False)


class Overlap:
    """One worker's overlapping of the jobs of one database."""

    def __init__(self, picker: Picker, owner: Owner) -> None:
        self._picker = picker
        self._db = picker.db
        self._owner = owner
        # While either holds, the worker takes no further job: `run` is to begin, or to return.
        self.is_due = self.is_ending = False
        self._quick_jobs = 0
        self._spares: list[Slot] = []
        self._used_at = self._not_before = 0.0
        self._errors: list[BaseException] = []
        # What the main thread shares with the watchman.
        self._lock = threading.Lock()
        self._paused: deque[_Turn] = deque()
        self._turns = 0

    def note(self, job: JobRow, seconds: float) -> None:
        """A job has been run by itself."""
        self._quick_jobs = self._quick_jobs + 1 if seconds < QUICK and _suits(job) else 0
        if self._quick_jobs >= WARM_UP:
            self._quick_jobs = 0
            can_pause = session_of(connections[self._db]).is_pipelined
            has_cooled = time.monotonic() > self._not_before
            self.is_due = can_pause and has_cooled and self._owner.may_overlap

    def rest(self) -> None:
        """The backlog is gone."""
        self._quick_jobs = 0

    def close_if_unused(self) -> None:
        if self._spares and time.monotonic() - self._used_at > LINGER:
            self.close()

    def close(self) -> None:
        self.is_due = False
        while self._spares:
            self._spares.pop().close()

    def run(self) -> None:
        """Runs jobs for as long as the owner lends its picker, and there are some that suit."""
        self.is_due = False
        threads_own, done = connections[self._db], threading.Event()
        own = Slot(threads_own)
        with suppress(Error):
            self._connect(own, threads_own)
        if not self._spares:
            self._not_before = time.monotonic() + COOL_OFF
            return
        watchman = threading.Thread(target=self._watch, args=(done,), name="workflows", daemon=True)
        watchman.start()
        self._picker.is_overlapping = True
        try:
            self._take_turns([*self._spares, own], threads_own)
        finally:
            done.set()
            watchman.join()
            own.enter(threads_own)
            self._quick_jobs = 0 if self.is_ending else WARM_UP - 1
            self._picker.is_overlapping = self.is_ending = False
            self._used_at = time.monotonic()
        if self._errors:
            errors, self._errors = self._errors, []
            raise errors[0]

    def _connect(self, own: Slot, threads_own: Any) -> None:
        while len(self._spares) < SPARES:
            with Transaction(self._db, workers.MAY_OVERLAP()) as tx:
                if not tx.opened[0][0][0]:
                    return
            spare = Slot(connections.create_connection(self._db))
            spare.enter(threads_own)
            try:
                threads_own.ensure_connection()
            finally:
                own.enter(threads_own)
            self._spares.append(spare)

    def _take_turns(self, free: list[Slot], threads_own: Any) -> None:
        """The oldest goes next. While its answer has yet to come, a free slot takes a job."""
        turn: _Turn | None = self._start(free.pop())
        while turn:
            turn.slot.enter(threads_own)
            awaited = next(turn.work, None)
            with self._lock:
                self._turns += 1
                if awaited:
                    turn.awaited = awaited
                    self._paused.append(turn)
                else:
                    free.append(turn.slot)
                if awaited and free and not self._paused[0].awaited.has_answer():
                    turn = self._start(free.pop())
                else:
                    turn = self._paused.popleft() if self._paused else None

    def _start(self, slot: Slot) -> _Turn:
        executor = Executor(self._db, self._owner, pauses=True)
        return _Turn(slot, executor, self._work(slot, executor))

    def _work(self, slot: Slot, executor: Executor) -> Pausing[None]:
        job = None
        try:
            job = self._claim(slot, executor)
            while job and _suits(job):
                job = yield from executor.executing(job)
            if job:
                self.is_ending = True
                executor.release(job, job.due)
        except BaseException as error:
            self.is_ending = True
            self._errors.append(error)
            self._owner.left_claimed(self._db, None if is_conflict(error) else job)

    def _claim(self, slot: Slot, executor: Executor) -> JobRow | None:
        if not (picker := self._owner.picker_after(self._db)):
            return None
        slot.make_ready()
        wanted = picker.claim_with_commit()
        return wanted and picker.claimed(wanted[0], executor.chain.claim(picker, *wanted))

    def _watch(self, done: threading.Event) -> None:
        recalls, seen = [], -1
        while not done.wait(QUICK):
            with self._lock:
                if seen == self._turns:
                    self.is_ending, self._not_before = True, time.monotonic() + COOL_OFF
                    for turn in list(filter(_can_be_recalled, self._paused)):
                        recall = threading.Thread(target=self._recall, args=(turn,), daemon=True)
                        recall.start()
                        recalls.append(recall)
                        self._paused.remove(turn)
                seen = self._turns
        for recall in recalls:
            recall.join()

    def _recall(self, turn: _Turn) -> None:
        connection = connections[self._db] = turn.slot.wrapper
        connection.inc_thread_sharing()
        turn.executor.is_recalled = True
        finish(turn.work)
        connection.dec_thread_sharing()


def _can_be_recalled(turn: _Turn) -> bool:
    """The rest need the main thread: to time their wait, or to record their failure."""
    return turn.awaited.has_answer() and not turn.awaited.has_failed


def _suits(job: JobRow) -> bool:
    task = known_task(job.lane)
    return task is not None and task.overlaps and not job.crashes
