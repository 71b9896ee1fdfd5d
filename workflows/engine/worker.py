"""A cluster's worker at the engine's work: it claims jobs, runs them, and waits for more."""

import math
import os
import select
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from django.db import connections, reset_queries

from workflows.definition import registry
from workflows.definition.graph import Task
from workflows.engine import leases, turns
from workflows.engine.calls import Call
from workflows.engine.executor import Executor
from workflows.engine.lookout import Lookout
from workflows.engine.outages import Outage
from workflows.engine.overlap import Overlap
from workflows.engine.picker import Picker
from workflows.engine.threads import Threads
from workflows.engine.time_limits import Deadline, Watch
from workflows.store import hints, jobs, workers
from workflows.store.faults import is_conflict
from workflows.store.jobs import JobRow
from workflows.store.transaction import run

# How long jobs run one after another before the worker looks up from them.
SLICE = 0.05


class Worker:
    """`deadlines` are for its main thread and then its settlers. `peers` is the cluster's size."""

    catches: tuple[type[BaseException], ...] = (BaseException,)

    def __init__(self, worker_id: int, deadlines: Sequence[Deadline], peers: int) -> None:
        self.id = worker_id
        self.databases: Sequence[str] = registry.databases()
        self.outages: Mapping[str, Outage] = {db: Outage(db) for db in self.databases}
        self._watch = Watch(deadlines[0])
        self._threads = Threads(self, deadlines[1:])
        self._pickers = {db: Picker(db, worker_id, self._can_take) for db in self.databases}
        self._lookouts = {db: Lookout(self._pickers[db], peers) for db in self.databases}
        self._overlaps = {db: Overlap(self._pickers[db], self) for db in self.databases}
        self._is_alone = peers == 1
        self._turns = {db: turns.of(db) for db in self.databases}
        self._unregistered = set(self.databases)
        # For a database where claims may have been left behind, the jobs that lost the connection.
        self._untidy: dict[str, set[tuple[int, int]]] = {}
        self._resting_until = dict.fromkeys(self.databases, 0.0)
        self._slice_ends = self._work_ends = 0.0
        self._wanted = -1
        # The job in hand will take a thread once it has committed.
        self._launching = False
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        hints.local_listeners.append(self._hear)

    @property
    def should_retire(self) -> bool:
        """Half of its threads are stuck, and only a new process gets those slots back."""
        return self._threads.is_clogged

    def work(self, at_least: float, wanted: int) -> None:
        """Runs due jobs for `at_least` seconds, and then until the file `wanted` is readable.

        Returns sooner if it is readable and no job is due, and in any case within about a second.
        """
        started = time.monotonic()
        self._wanted, self._work_ends = wanted, started + 1
        self._watch.take_alarm()
        while not self.should_retire and time.monotonic() < self._work_ends:
            busy = [self._turn(db) for db in self.databases]
            self._watch.take_alarm()
            if not any(busy):
                if self._sleep(wanted):
                    return
            elif time.monotonic() - started >= at_least and self._is_wanted():
                return

    def _is_wanted(self) -> bool:
        return bool(select.select([self._wanted], [], [], 0)[0])

    def finish_calls(self) -> None:
        self._threads.wait_until_idle()

    def resign(self) -> None:
        for db in self.databases:
            with suppress(Exception):  # Then the lease lapses, to the same effect.
                self._tidy(db)
                leases.resign(db, self.id)

    def _turn(self, db: str) -> bool:
        """Runs a slice of this database's jobs. False if none was due."""
        if time.monotonic() < self._resting_until[db]:
            return False
        # With one write lock, the results that calls have brought go first.
        if self._turns[db].matter and (self._threads.is_writing or not self._turns[db].take()):
            self._resting_until[db] = time.monotonic() + turns.RETRY
            return False
        self._slice_ends = time.monotonic() + SLICE
        self._watch.begin(self.databases.index(db))
        executor, overlap = Executor(db, self), self._overlaps[db]
        overlap.close_if_unused()
        job, ran = None, overlap.is_due
        try:
            self._get_ready(db)
            if overlap.is_due:
                overlap.run()
            else:
                job = self._lookouts[db].claim(executor.chain.claim)
            while job:
                ran, began, done = True, time.monotonic(), job
                job = self._execute(executor, job)
                overlap.note(done, time.monotonic() - began)
            self.outages[db].passed()
        except Exception as error:
            overlap.close()
            self.left_claimed(db, None if is_conflict(error) else job)
            self._resting_until[db] = time.monotonic() + self.outages[db].failed(error)
        finally:
            self._launching = False
            self._watch.end()
            self._turns[db].give_back(worked=ran)
            reset_queries()
        return ran

    def _get_ready(self, db: str) -> None:
        if db in self._unregistered:
            leases.register(db, self.id, os.getpid())
            self._unregistered.discard(db)
        if db in self._untidy:
            self._tidy(db)

    def _execute(self, executor: Executor, job: JobRow) -> JobRow | None:
        if not job.crashes:
            return executor.execute(job)
        # It was in a worker that died. With nothing beside it, another crash is its own doing.
        if not self._threads.is_idle:
            # Nor does a crash count while it only waits.
            claim = (job.id, job.worker, job.claim)
            run(executor.db, workers.SET_CRASHES(job.crashes - 1, *claim))
            self._wait_for_calls(executor.db)
            run(executor.db, workers.SET_CRASHES(job.crashes, *claim))
        executor.execute(job)
        self._wait_for_calls(executor.db)
        return None

    def _wait_for_calls(self, db: str) -> None:
        self._turns[db].give_back(worked=True)
        self._watch.end()
        self.finish_calls()
        self._watch.begin(self.databases.index(db))

    def _tidy(self, db: str) -> None:
        """Releases the claims that no thread is working on."""
        suspects = self._untidy.pop(db, set())
        in_hand, released = self._threads.claims(db), True
        try:
            for job_id, claim, due, crashes in run(db, workers.CLAIMS(self.id))[0]:
                if (job_id, claim) not in in_hand:
                    blamed = crashes + ((job_id, claim) in suspects)
                    released &= bool(run(db, jobs.POSTPONE(due, blamed, job_id, self.id, claim))[0])
            hints.send(db)
        except Exception:
            released = False
            raise
        finally:
            if not released:
                self._untidy.setdefault(db, set()).update(suspects)

    def _sleep(self, wanted: int) -> bool:
        """Waits until there may be work. True if `wanted` is readable."""
        now, wait, sockets = time.monotonic(), 1.0, {}
        for db, lookout in self._lookouts.items():
            self._overlaps[db].rest()
            if self._resting_until[db] > now:
                wait = min(wait, self._resting_until[db] - now)
                continue
            wait = min(wait, lookout.patience(), SLICE if db in self._untidy else math.inf)
            if (socket := lookout.socket()) is not None:
                sockets[socket] = lookout
        readable = select.select([wanted, self._woken, *sockets], [], [], max(wait, 0))[0]
        if self._woken in readable:
            os.read(self._woken, 65536)
        for socket in sockets.keys() & readable:
            sockets[socket].receive()
        return wanted in readable

    def _can_take(self, task: Task) -> bool:
        return not task.connector or self._threads.has_room(self._launching)

    def _hear(self, db: str, lane: str) -> None:
        if db in self._lookouts:
            self._lookouts[db].hear(lane)

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    @property
    def may_overlap(self) -> bool:
        # Its threads and its overlapping jobs share one allowance of connections.
        return not (self._is_alone or self._threads.may_be_connected)

    # As the executor's host.

    def limit(self, job: JobRow, seconds: float) -> AbstractContextManager[None]:
        return self._watch.limit(job, seconds)

    def picker_after(self, db: str, *, launching: bool = False) -> Picker | None:
        self._launching, overlap = launching, self._overlaps[db]
        if overlap.is_due or overlap.is_ending:
            return None
        if (now := time.monotonic()) > self._slice_ends:
            needed = len(self.databases) > 1 or self._untidy or now > self._work_ends
            if needed or self._turns[db].matter or self._is_wanted():
                return None
            self._slice_ends = now + SLICE
        return self._pickers[db]

    def launch(self, call: Call) -> None:
        self._launching = False
        self._overlaps[call.db].close()
        self._threads.launch(call)

    def failed(self, error: BaseException) -> None:
        # The handler may have broken its connection to some other database.
        for connection in connections.all(initialized_only=True):
            if connection.errors_occurred and connection.alias not in self.outages:
                connection.close()

    def left_claimed(self, db: str, suspect: JobRow | None = None) -> None:
        self._untidy.setdefault(db, set()).update([(suspect.id, suspect.claim)] if suspect else [])
