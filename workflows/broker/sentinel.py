"""django-q2's sentinel, extended. All that relies on how it works inside is in this package."""

import multiprocessing
import os
import time
import uuid
from multiprocessing.process import BaseProcess
from typing import Any

from django.db import connections
from django_q.cluster import Sentinel, get_mp_context
from django_q.conf import Conf

from workflows.broker.keeper import keep
from workflows.broker.roster import FreezeWatch, Seat, new_roster
from workflows.broker.shifts import RECYCLED, TIMED_OUT, serve
from workflows.broker.sturdy import Dismissal, Lifeline, StopFlag, SturdyQueue, shared_value
from workflows.conf import config
from workflows.definition import registry
from workflows.engine import lookout, turns
from workflows.engine.leases import new_worker_id

# Workers that are finishing their calls sit beside their successors.
_SEATS_A_WORKER = 4


def take_over(sentinel: Any) -> None:
    """Call it with a sentinel that has yet to start its processes."""
    if type(sentinel) is Sentinel and not vars(sentinel)["pool"]:
        sentinel.__class__ = SupervisedSentinel
        SupervisedSentinel.equip(sentinel)


class SupervisedSentinel(Sentinel):  # type: ignore[misc]
    def equip(self) -> None:
        self.task_queue = SturdyQueue(Conf.QUEUE_LIMIT or 0)
        self.result_queue = SturdyQueue()
        self.event_out = StopFlag()
        self._roster = new_roster(_SEATS_A_WORKER * self.pool_size + 1)
        self._staff: Any = multiprocessing.RawArray("i", 3)
        self._seats: dict[BaseProcess, Seat] = {}
        self._keeper: BaseProcess | None = None
        self._lifeline = Lifeline()
        self._dismissal = Dismissal()
        # The keeper watches all the others. Its successor must be in time to renew the leases.
        self._freezes = FreezeWatch(config().LEASE / 3)
        self._stopping = False
        for db in registry.databases():
            turns.of(db)
            lookout.last_answer(db)

    def spawn_process(self, target: Any, *args: Any) -> Any:
        _close_connections()
        return super().spawn_process(target, *args)

    def spawn_worker(self) -> None:
        self._free_seats()
        seat = next(seat for seat in self._roster if not seat.worker)
        seat.worker = new_worker_id()
        timer = shared_value("f", -1)
        process = get_mp_context().Process(
            target=serve,
            args=(seat, self._dismissal, self.task_queue, self.result_queue, timer, self.timeout),
            name=f"Process-{uuid.uuid4().hex}",
            daemon=Conf.DAEMONIZE_WORKERS,
        )
        process.timer = timer
        _close_connections()
        process.start()
        seat.pid = process.pid
        self.pool.append(process)
        self._seats[process] = seat

    def reincarnate(self, process: Any) -> None:
        # django-q2 ends a worker whose task timed out. One that leaves by itself may first
        # finish its calls.
        seat = self._seats.get(process)
        if seat and process.timer.value == TIMED_OUT:
            patience = time.monotonic() + 1
            while not seat.leaving and process.is_alive() and time.monotonic() < patience:
                time.sleep(0.01)
            if seat.leaving:
                process.timer.value = RECYCLED
            else:
                process.kill()
        super().reincarnate(process)

    def guard(self) -> None:
        try:
            super().guard()
        finally:
            # At exit Python would send them SIGTERM, and then wait for them.
            for child in multiprocessing.active_children():
                child.kill()

    def status(self) -> Any:
        # Asked on each cycle of the guard, and all through a stop.
        if self.pool or self._seats:
            self._supervise()
        return super().status()

    def _supervise(self) -> None:
        self._staff[:] = [one.pid if one else 0 for one in (self, self.pusher, self.monitor)]
        if self._keeper is None or not self._keeper.is_alive():
            self._keeper = self.spawn_process(keep, self._roster, self._staff, self._lifeline)
        self._free_seats()
        self._freezes.check([self._keeper.pid] if self._keeper.pid else [])
        if self._dismissal.has_come or os.getppid() != self.parent_pid:
            self.stop_event.set()
        if self.monitor and not self.monitor.is_alive() and not self.result_queue.is_ending:
            self.reincarnate(self.monitor)
        if not self._stopping:
            self.task_queue.mend()
            self._relieve_leavers()

    def _free_seats(self) -> None:
        for process in [process for process in self._seats if not process.is_alive()]:
            self._seats.pop(process).clear()

    def _relieve_leavers(self) -> None:
        """django-q2 replaces a worker once it has exited, which its calls may put off."""
        for process in list(self.pool):
            seat = self._seats.get(process)
            if seat and seat.leaving and len(self._seats) < len(self._roster) - self.pool_size:
                self.reincarnate(process)

    def stop(self) -> None:
        self.event_out.set()
        # The tasks that have been fetched still need workers, and so does a pusher with more.
        while self.pusher.is_alive() or self.task_queue.has_items:
            self._supervise()
            for process in [process for process in self.pool if not process.is_alive()]:
                self.reincarnate(process)
            time.sleep(0.05)
        self._stopping = True
        super().stop()
        while self._seats:
            self._supervise()
            time.sleep(0.1)


def _close_connections() -> None:
    """Neither a connection nor the threads of Django's pool survive a fork."""
    for connection in connections.all():
        connection.close()
        if connection.alias in getattr(connection, "_connection_pools", ()):
            connection.close_pool()  # type: ignore[attr-defined]
