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
from typing import Any, Protocol

from django.db import Error, connections

from workflows.engine.executor import Executor, Host, Pausing, finish
from workflows.engine.picker import Picker, known_task
from workflows.engine.threads import LINGER, SETTLERS
from workflows.store import workers
from workflows.store.faults import is_conflict
from workflows.store.jobs import JobRow
from workflows.store.session import session_of
from workflows.store.transaction import run

# Connections beside the worker's own: as many as its connectors' clerk and settlers would take.
SPARES = SETTLERS + 1
# It begins after this many jobs in a row that each took less than `QUICK` seconds.
WARM_UP = 20
QUICK = 0.05
# How long it is not tried again when the server has no connection to spare.
CROWDED = 10.0


class Owner(Host, Protocol):
    @property
    def may_overlap(self) -> bool: ...
    def left_claimed(self, db: str, suspect: JobRow | None = None) -> None: ...


class _Slot:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.executor: Executor
        self.work: Pausing[None]

    @property
    def has_answer(self) -> bool:
        pipeline = session_of(self.connection).pipeline
        return pipeline is None or pipeline.has_answer()


class Overlap:
    """One worker's overlapping of the jobs of one database."""

    def __init__(self, picker: Picker, owner: Owner) -> None:
        self._picker = picker
        self._db = picker.db
        self._owner = owner
        self._quick_jobs = 0
        self._spares: list[_Slot] = []
        self._used_at = self._crowded_until = 0.0
        # The jobs under way are the last.
        self.is_ending = False
        self._errors: list[BaseException] = []
        # What the main thread shares with the watchman.
        self._lock = threading.Lock()
        self._paused: deque[_Slot] = deque()
        self._turns = 0

    def note(self, job: JobRow, seconds: float) -> None:
        """A job has been run by itself."""
        self._quick_jobs = self._quick_jobs + 1 if seconds < QUICK and _suits(job) else 0

    @property
    def is_due(self) -> bool:
        if self._quick_jobs < WARM_UP or self._picker.is_overlapping:
            return False
        can_pause = session_of(connections[self._db]).is_pipelined
        return can_pause and self._owner.may_overlap and time.monotonic() > self._crowded_until

    def begin(self, job: JobRow) -> bool:
        """Whether to `run` this job. Opens the connections for that."""
        if not _suits(job):
            return False
        self._close_if_unused()
        if not self._spares:
            with suppress(Error):
                self._connect()
        if not self._spares:
            self._crowded_until = time.monotonic() + CROWDED
        return bool(self._spares)

    def _connect(self) -> None:
        while len(self._spares) < SPARES and run(self._db, workers.HAS_ROOM())[0][0][0]:
            spare = _Slot(connections.create_connection(self._db))
            session_of(spare.connection).tune()
            self._spares.append(spare)

    def rest(self) -> None:
        """The backlog is gone."""
        self._quick_jobs = 0
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        if time.monotonic() - self._used_at > LINGER:
            self.close()

    def close(self) -> None:
        while self._spares:
            with suppress(Error):
                self._spares.pop().connection.close()

    def run(self, job: JobRow) -> None:
        """Runs this job and those that follow, for as long as the owner lends its picker."""
        own, done = _Slot(connections[self._db]), threading.Event()
        watchman = threading.Thread(target=self._watch, args=(done,), name="workflows", daemon=True)
        watchman.start()
        self._picker.is_overlapping = True
        try:
            self._take_turns(self._start(own, job), list(self._spares))
        finally:
            done.set()
            watchman.join()
            connections[self._db] = own.connection
            self._quick_jobs = 0 if self.is_ending else WARM_UP
            self._picker.is_overlapping = self.is_ending = False
            self._used_at = time.monotonic()
        if self._errors:
            errors, self._errors = self._errors, []
            self.close()
            raise errors[0]

    def _take_turns(self, slot: _Slot | None, free: list[_Slot]) -> None:
        while slot:
            connections[self._db] = slot.connection
            has_paused = next(slot.work, False) is None
            # An overrun has it replaced.
            slot.connection = connections[self._db]
            with self._lock:
                self._turns += 1
                (self._paused if has_paused else free).append(slot)
                if has_paused and free and not self._paused[0].has_answer:
                    slot = self._start(free.pop())
                else:
                    slot = self._paused.popleft() if self._paused else None

    def _start(self, slot: _Slot, job: JobRow | None = None) -> _Slot:
        slot.executor = Executor(self._db, self._owner, pauses=True)
        slot.work = self._work(slot.executor, job)
        return slot

    def _work(self, executor: Executor, job: JobRow | None) -> Pausing[None]:
        try:
            job = job or self._claim(executor)
            while job and _suits(job):
                job = yield from executor.executing(job)
            if job:
                self.is_ending = True
                executor.release(job, job.due)
        except BaseException as error:
            self.is_ending = True
            self._errors.append(error)
            self._owner.left_claimed(self._db, None if is_conflict(error) else job)

    def _claim(self, executor: Executor) -> JobRow | None:
        session = session_of(connections[self._db])
        session.tune()
        session.replan()
        picker = self._owner.picker_after(self._db)
        if picker and (wanted := picker.claim_with_commit()):
            return picker.claimed(wanted[0], executor.chain.claim(picker, *wanted))
        return None

    def _watch(self, done: threading.Event) -> None:
        recalls, seen = [], -1
        while not done.wait(QUICK):
            with self._lock:
                if seen == self._turns:
                    self.is_ending = True
                    # One that waits for a lock stays with the main thread, which can time it.
                    for slot in [slot for slot in self._paused if slot.has_answer]:
                        self._paused.remove(slot)
                        recalls.append(threading.Thread(target=self._recall, args=(slot,)))
                        recalls[-1].start()
                seen = self._turns
        for recall in recalls:
            recall.join()

    def _recall(self, slot: _Slot) -> None:
        slot.executor.is_recalled = True
        slot.connection.inc_thread_sharing()
        connections[self._db] = slot.connection
        finish(slot.work)
        slot.connection.dec_thread_sharing()
        del connections[self._db]
        connections.close_all()


def _suits(job: JobRow) -> bool:
    task = known_task(job.lane)
    return task is not None and task.overlaps and not job.crashes
