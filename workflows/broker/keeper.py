"""The keeper: a process of the cluster that renews its workers' leases and enforces deadlines.

It runs no handler, so a step that holds the interpreter's lock for minutes cannot stop its own
heartbeat, nor outstay its time limit.
"""

import logging
import os
import queue
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import psutil
from django.db import Error, connections, reset_queries

from workflows.broker.roster import FreezeWatch, Seat, has_ended, is_running, kill
from workflows.broker.sturdy import Lifeline
from workflows.conf import config
from workflows.definition import registry
from workflows.engine import leases, strays
from workflows.engine.outages import Outage
from workflows.engine.time_limits import SEVERAL
from workflows.models import Worker

logger = logging.getLogger("workflows")
_TICK = 0.2
# How long code has to heed the alarm before its process is killed. It is counted in the keeper's
# own looks, so that a cluster which wakes from a suspension has all of it too.
GRACE = 3.0


def keep(roster: Sequence[Seat], staff: Sequence[int], lifeline: Lifeline) -> None:
    """`staff` has the pids of the sentinel, the pusher and the monitor."""
    posts = [_Post(db, roster) for db in registry.databases()]
    for post in posts:
        # Each may have to wait for the database, and none may hold up another.
        for duty in (post.beat, post.bury, post.sweep):
            threading.Thread(target=duty, daemon=True).start()
    warden, freezes = _Warden(posts), FreezeWatch(config().LEASE)
    while not lifeline.is_cut or warden.pids:
        warden.inspect(roster)
        neighbours = [pid for post in posts for pid in post.neighbours]
        family = () if lifeline.is_cut else filter(None, staff)
        freezes.check({*neighbours, *warden.pids, *family})
        time.sleep(_TICK)


def _seated(roster: Sequence[Seat]) -> Iterator[tuple[Seat, int, int]]:
    for seat in roster:
        if (worker := seat.worker) and (pid := seat.pid):
            yield seat, worker, pid


class _Warden:
    """Kills the workers that are stuck, and reports those that have died."""

    def __init__(self, posts: Sequence["_Post"]) -> None:
        self._posts = posts
        self._pids: dict[int, int] = {}
        self._stuck_for: dict[int, float] = {}
        # For a worker that was killed over one job: its database, and its id and claim.
        self._blamed: dict[int, dict[int, tuple[int, int]]] = {}

    @property
    def pids(self) -> list[int]:
        return list(self._pids.values())

    def inspect(self, roster: Sequence[Seat]) -> None:
        earlier, self._stuck_for = self._stuck_for, {}
        for seat, worker, pid in _seated(roster):
            self._pids.setdefault(worker, pid)
            if _is_overdue(seat) and is_running(pid):
                self._stuck_for[worker] = earlier.get(worker, 0) + _TICK
                if self._stuck_for[worker] > GRACE:
                    self._end(seat, worker, pid)
        for worker, pid in list(self._pids.items()):
            if has_ended(pid):
                del self._pids[worker]
                blamed = self._blamed.pop(worker, {})
                for number, post in enumerate(self._posts):
                    post.dead.put((worker, blamed.get(number)))

    def _end(self, seat: Seat, worker: int, pid: int) -> None:
        logger.error("Worker %d is stuck past its time limit, and is killed.", pid)
        # Any handler may be the one that holds up the others. Alone, each will show it.
        running = [deadline for deadline in seat.deadlines if deadline.job]
        if len(running) == 1 and (only := running[0]).job != SEVERAL and only.at < time.monotonic():
            self._blamed[worker] = {only.database: (only.job, only.claim)}
        del self._stuck_for[worker]
        kill(pid)


def _is_overdue(seat: Seat) -> bool:
    *threads, calls = seat.deadlines
    now = time.monotonic()
    # A step or a task that is within its own limit may keep the calls from being timed.
    excused = seat.in_task or any(deadline.job for deadline in threads)
    return any(0 < deadline.at < now for deadline in (threads if excused else (*threads, calls)))


class _Post:
    """The keeper's work on one database."""

    def __init__(self, db: str, roster: Sequence[Seat]) -> None:
        self._db = db
        self._roster = roster
        self._outage = Outage(db)
        self.dead: queue.SimpleQueue[tuple[int, tuple[int, int] | None]] = queue.SimpleQueue()
        # On SQLite, the processes of every cluster: a frozen one may hold the write lock.
        self.neighbours: set[int] = set()

    def beat(self) -> None:
        heartbeat = leases.Heartbeat(self._db)
        while True:
            try:
                self._find_neighbours()
                seated = _seated(self._roster)
                heartbeat.beat({worker: pid for _, worker, pid in seated if is_running(pid)})
                self._outage.passed()
                time.sleep(leases.beat_interval())
            except Exception as error:
                time.sleep(min(self._outage.failed(error), leases.beat_interval()))
            reset_queries()

    def bury(self) -> None:
        while True:
            burial = partial(leases.bury, self._db, *self.dead.get())
            try:
                self._outage.persist(burial)
            except Exception:
                logger.exception("A dead worker's jobs will wait until its lease has lapsed.")
            _rest()

    def sweep(self) -> None:
        while True:
            time.sleep(strays.interval())
            try:
                strays.sweep(self._db)
            except Exception:
                if not self._outage.is_on:
                    logger.exception("Looking for stray work in the database %r failed.", self._db)
            _rest()

    def _find_neighbours(self) -> None:
        if connections[self._db].vendor != "sqlite":
            return
        found = set()
        here = Worker.objects.using(self._db).filter(host=socket.gethostname())
        for pid, started in here.values_list("pid", "started"):
            with suppress(psutil.Error, OSError):
                if abs((process := psutil.Process(pid)).create_time() - started) < 1:
                    found.add(pid)
                    found.update(() if is_running(pid) else _siblings(process))
        self.neighbours = found


def _siblings(worker: psutil.Process) -> list[int]:
    """Its cluster's keeper, pusher and monitor, which write too. An orphan has none."""
    parent = worker.parent()
    if not parent or parent.exe() != worker.exe():
        return []
    group = os.getpgid(worker.pid)
    family = [child.pid for child in parent.children() if os.getpgid(child.pid) == group]
    return family if os.getpgid(parent.pid) == group else []


def _rest() -> None:
    with suppress(Error):
        connections.close_all()
    reset_queries()
