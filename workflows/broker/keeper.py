"""The keeper: a process of the cluster that renews its workers' leases and enforces deadlines.

It runs none of the project's code, so a step that holds the interpreter's lock for minutes
cannot stop its own heartbeat, nor outstay its time limit.
"""

import logging
import queue
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil
from django.db import connections, reset_queries

from workflows.broker.roster import FreezeWatch, Seat, is_running, kill
from workflows.broker.sturdy import Lifeline
from workflows.definition import registry
from workflows.engine import leases
from workflows.engine.outages import Outage
from workflows.models import Worker

logger = logging.getLogger("workflows")
_TICK = 0.25


def keep(roster: Sequence[Seat], lifeline: Lifeline) -> None:
    posts = [_Post(db, roster) for db in registry.databases()]
    for post in posts:
        threading.Thread(target=post.serve, daemon=True).start()
    freezes = FreezeWatch()
    while not lifeline.is_cut or _live_workers(roster):
        for seat in roster:
            _enforce_deadlines(seat, posts)
        freezes.check(pid for post in posts for pid in post.neighbours)
        time.sleep(_TICK)


def _live_workers(roster: Sequence[Seat]) -> dict[int, int]:
    seated = {seat.worker: seat.pid for seat in roster if seat.worker}
    return {worker: pid for worker, pid in seated.items() if worker and pid and is_running(pid)}


def _enforce_deadlines(seat: Seat, posts: Sequence["_Post"]) -> None:
    for deadline in seat.deadlines if seat.pid else ():
        pid, blamed = seat.pid, (deadline.job, deadline.claim)
        if 0 < deadline.at < time.monotonic() and pid and is_running(pid):
            logger.error("Worker %d is stuck past its time limit, and is killed.", pid)
            posts[deadline.database].overran.put(blamed)
            deadline.at = 0
            kill(pid)


class _Post:
    """The keeper's work on one database, on a thread of its own as it may have to wait."""

    def __init__(self, db: str, roster: Sequence[Seat]) -> None:
        self._db = db
        self._roster = roster
        self.overran: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
        # On SQLite, the workers of every cluster: a frozen one may hold the write lock.
        self.neighbours: list[int] = []

    def serve(self) -> None:
        heartbeat, outage = leases.Heartbeat(self._db), Outage(self._db)
        while True:
            try:
                self._find_neighbours()
                self._blame()
                heartbeat.beat(_live_workers(self._roster))
                outage.passed()
                time.sleep(leases.beat_interval())
            except Exception as error:
                time.sleep(min(outage.failed(error), leases.beat_interval()))
            reset_queries()

    def _blame(self) -> None:
        while not self.overran.empty():
            blamed = self.overran.get()
            try:
                leases.mark_overrun(self._db, *blamed)
            except Exception:
                self.overran.put(blamed)
                raise

    def _find_neighbours(self) -> None:
        if connections[self._db].vendor != "sqlite":
            return
        found = []
        here = Worker.objects.using(self._db).filter(host=socket.gethostname())
        for pid, started in here.values_list("pid", "started"):
            with suppress(psutil.Error):
                if abs(psutil.Process(pid).create_time() - started) < 1:
                    found.append(pid)
        self.neighbours = found
