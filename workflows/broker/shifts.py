"""A django-q2 worker whose time between the project's own tasks goes to workflows."""

import time
from typing import Any

from django_q.conf import Conf
from django_q.worker import worker as stock_worker

from workflows.broker.roster import Seat
from workflows.broker.sturdy import SturdyQueue
from workflows.engine.worker import SLICE, Worker

# With a backlog of both, workflows get as much time as the last tasks took, up to this.
LONGEST_TURN = 0.5
_RECYCLED = -2


def serve(seat: Seat, tasks: SturdyQueue, results: SturdyQueue, timer: Any, timeout: Any) -> None:
    engine = Worker(seat.worker, list(seat.deadlines), peers=int(Conf.WORKERS))
    try:
        stock_worker(_Shifts(engine, tasks, timer), results, timer, timeout)
    finally:
        seat.leaving = True
        engine.finish_calls()
        # First, or the keeper would take out the lease again.
        seat.pid = 0
        engine.resign()


class _Shifts:
    """Stands in for the task queue. While django-q2 waits in `get`, jobs run.

    So jobs count toward neither `timeout` nor `recycle`, and leave no row and no log line.
    """

    def __init__(self, engine: Worker, tasks: SturdyQueue, timer: Any) -> None:
        self._engine = engine
        self._tasks = tasks
        self._timer = timer
        self._left_at = time.monotonic()

    def get(self) -> Any:
        away = time.monotonic() - self._left_at
        if away < SLICE and (task := self._tasks.take()) is not None:
            return task
        owed = min(away, LONGEST_TURN)
        while not self._engine.should_retire:
            self._engine.work(owed, self._tasks.fileno())
            self._left_at, owed = time.monotonic(), 0
            if (task := self._tasks.take()) is not None:
                return task
        self._timer.value = _RECYCLED
        return "STOP"
