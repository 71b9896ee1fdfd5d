"""Shared objects for a cluster, that survive the `kill -9` of a process that is using them.

A `multiprocessing` lock stays locked when its holder dies, and an idle django-q2 worker holds
one all the time. The kernel releases these.
"""

import errno
import fcntl
import multiprocessing
import os
import queue
import select
import signal
import tempfile
import time
from contextlib import suppress
from typing import Any

from django_q.queues import Queue

# Reading one message takes no time, unless its writer died halfway through it.
_TORN_MESSAGE = 10


class ProcessLock:
    """Excludes other processes, and is re-entrant. Only one thread of each may use it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._holder = (0, 0)

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        pid, depth = self._holder
        if pid != os.getpid() or not depth:
            depth = 0
            if not self._lock(block):
                return False
        self._holder = (os.getpid(), depth + 1)
        return True

    def _lock(self, block: bool) -> bool:
        while True:
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | (0 if block else fcntl.LOCK_NB))
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                # The kernel does not tell threads apart, so it sees deadlocks that are none.
                if error.errno != errno.EDEADLK:
                    raise
                time.sleep(0.001)
            else:
                return True

    def release(self) -> None:
        pid, depth = self._holder
        self._holder = (pid, depth - 1)
        if depth == 1:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()


def shared_value(code: str, value: float) -> Any:
    lock: Any = ProcessLock()
    return multiprocessing.Value(code, value, lock=lock)


class Lifeline:
    """Tells the sentinel's children that it has died, so that they do not go on unguarded."""

    def __init__(self) -> None:
        self._sentinel = os.getpid()

    @property
    def is_cut(self) -> bool:
        return self._sentinel not in (os.getpid(), os.getppid())


class Dismissal:
    """Makes SIGTERM a request to leave, for the sentinel and each of its children.

    systemd and Heroku send it to every process at once, which would kill the calls in flight.
    """

    def __init__(self) -> None:
        self._sentinel = os.getpid()
        self._dismissed = 0
        signal.signal(signal.SIGTERM, self._receive)

    @property
    def has_come(self) -> bool:
        return self._dismissed == os.getpid()

    def _receive(self, number: int, frame: object) -> None:
        self._dismissed = os.getpid()
        if self._sentinel not in (os.getpid(), os.getppid()):
            # An orphan, or a process that a task has forked.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


class StopFlag:
    """What the pusher needs of an `Event`, with no lock."""

    def __init__(self) -> None:
        self._raised = multiprocessing.RawValue("b", 0)
        self._lifeline = Lifeline()

    def set(self) -> None:
        self._raised.value = 1

    def is_set(self) -> bool:
        return bool(self._raised.value) or self._lifeline.is_cut


class SturdyQueue(Queue):  # type: ignore[misc]
    def __init__(self, maxsize: int = 0) -> None:
        super().__init__(maxsize)
        self._rlock, self._wlock = ProcessLock(), ProcessLock()
        self.size.count = shared_value("i", 0)
        self._lifeline = Lifeline()
        self._ending = StopFlag()
        self._stuck_for = 0

    @property
    def has_items(self) -> bool:
        return bool(select.select([self], [], [], 0)[0])

    @property
    def is_ending(self) -> bool:
        return self._ending.is_set()

    def fileno(self) -> int:
        return int(self._reader.fileno())

    def put(self, item: Any) -> None:
        if item == "STOP":
            # A flag needs no room, which a queue whose readers have died would never make.
            self._ending.set()
            with suppress(queue.Full):
                super().put(item, block=False)
            return
        while not self._lifeline.is_cut:
            try:
                super().put(item, timeout=1)
            except queue.Full:
                continue
            return
        self.cancel_join_thread()

    def get(self) -> Any:
        while (item := self.take()) is None:
            select.select([self], [], [], 1)
        return item

    def take(self) -> Any:
        """The next item if there is one now, else None."""
        if self._lifeline.is_cut:
            self.cancel_join_thread()
            return "STOP"
        ending = self.is_ending
        if not self.has_items:
            return "STOP" if ending else None
        # The alarm kills a reader that waits for the rest of a torn message. That empties the
        # pipe, so the next reader starts at a whole one.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_TORN_MESSAGE)
        try:
            return super().get(block=False)
        except queue.Empty:
            return None
        finally:
            signal.alarm(0)

    def mend(self) -> None:
        """Call it now and then. Gives back a place that a process took with it when it died."""
        is_stuck = self.full() and not self.has_items
        self._stuck_for = self._stuck_for + 1 if is_stuck else 0
        if self._stuck_for >= 4:
            self._stuck_for = 0
            self._sem.release()
            self.size.increment(-1)
