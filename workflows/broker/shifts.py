"""A django-q2 worker whose time between the project's own tasks goes to workflows."""

import os
import threading
import time
from typing import Any

from django_q.conf import Conf
from django_q.worker import worker as stock_worker

from workflows.broker.roster import Seat
from workflows.broker.sturdy import Dismissal, SturdyQueue
from workflows.engine.threads import any_call_is_running
from workflows.engine.worker import SLICE, Worker

# With a backlog of both, workflows get as much time as the last tasks took, up to this.
LONGEST_TURN = 0.5
# What a worker's timer reads when it has left of its own accord, and after a task's timeout.
RECYCLED = -2
TIMED_OUT = 0
_LAST_WORDS = 1.0


def serve(
    seat: Seat,
    dismissal: Dismissal,
    tasks: SturdyQueue,
    results: SturdyQueue,
    timer: Any,
    timeout: Any,
) -> None:
    engine = Worker(seat.worker, list(seat.deadlines), peers=int(Conf.WORKERS))
    try:
        stock_worker(_Shifts(engine, seat, dismissal, tasks, timer), results, timer, timeout)
    finally:
        timed_out = timer.get_obj().value == TIMED_OUT
        seat.leaving, seat.in_task = True, False
        engine.finish_calls()
        # First, or the keeper would take out the lease again.
        seat.pid = 0
        engine.resign()
        if timed_out or any_call_is_running():
            _exit_soon(results)


def _exit_soon(results: SturdyQueue) -> None:
    """Python would wait for the thread pools that stuck code has left behind."""
    results.close()
    results.join_thread()
    fuse = threading.Timer(_LAST_WORDS, os._exit, [0])
    fuse.daemon = True
    fuse.start()


class _Shifts:
    """Stands in for the task queue. While django-q2 waits in `get`, jobs run.

    So jobs count toward neither `timeout` nor `recycle`, and leave no row and no log line.
    """

    def __init__(
        self, engine: Worker, seat: Seat, dismissal: Dismissal, tasks: SturdyQueue, timer: Any
    ) -> None:
        self._engine = engine
        self._seat = seat
        self._dismissal = dismissal
        self._tasks = tasks
        self._timer = timer
        self._left_at = time.monotonic()

    def get(self) -> Any:
        self._seat.in_task = False
        task = self._work_until_task()
        self._seat.in_task = True
        return task

    def _is_leaving(self) -> bool:
        return self._engine.should_retire or self._dismissal.has_come

    def _work_until_task(self) -> Any:
        away = time.monotonic() - self._left_at
        if away < SLICE and not self._is_leaving() and (task := self._tasks.take()) is not None:
            return task
        owed = min(away, LONGEST_TURN)
        while not self._is_leaving():
            self._engine.work(owed, self._tasks.fileno())
            self._left_at, owed = time.monotonic(), 0
            if (task := self._tasks.take()) is not None:
                return task
        self._timer.value = RECYCLED
        return "STOP"
