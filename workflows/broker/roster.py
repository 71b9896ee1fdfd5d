"""Shared memory in which a cluster's sentinel, keeper and workers see each other."""

import ctypes
import logging
import multiprocessing
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psutil

from workflows.engine.threads import DEADLINES
from workflows.engine.time_limits import Deadline

logger = logging.getLogger("workflows")
_ENDED = (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)


class Seat(ctypes.Structure):
    """One worker process. A seat with no `worker` is free."""

    _fields_ = (
        ("worker", ctypes.c_int64),
        ("pid", ctypes.c_int),
        # It takes no more work, and will exit when its calls have ended.
        ("leaving", ctypes.c_bool),
        # It is running one of the project's own tasks, which django-q2's timeout governs.
        ("in_task", ctypes.c_bool),
        # The main thread's, then those of `Threads`.
        ("deadlines", Deadline * (1 + DEADLINES)),
    )

    def clear(self) -> None:
        ctypes.memset(ctypes.addressof(self), 0, ctypes.sizeof(self))


def new_roster(seats: int) -> Any:
    return multiprocessing.RawArray(Seat, seats)


def status_of(pid: int) -> str:
    try:
        return str(psutil.Process(pid).status())
    except psutil.Error:
        return psutil.STATUS_DEAD


def has_ended(pid: int) -> bool:
    return status_of(pid) in _ENDED


def is_running(pid: int) -> bool:
    return status_of(pid) not in (*_ENDED, psutil.STATUS_STOPPED)


class FreezeWatch:
    """Kills a process that has been stopped for `patience` seconds, to free what it holds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: dict[int, float] = {}

    def check(self, pids: Iterable[int]) -> None:
        now = time.monotonic()
        frozen = [pid for pid in pids if status_of(pid) == psutil.STATUS_STOPPED]
        self._since = {pid: self._since.get(pid, now) for pid in frozen}
        for pid, since in self._since.items():
            if now - since > self._patience:
                logger.error(
                    "Process %d has been frozen for %g s, and is killed.", pid, self._patience
                )
                kill(pid)


def kill(pid: int) -> None:
    with suppress(psutil.Error):
        psutil.Process(pid).kill()
