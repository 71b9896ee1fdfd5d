"""Stops code that runs past its time limit.

An alarm interrupts Python code and most blocking calls. For what it cannot interrupt, the
deadline is also written to shared memory, where the cluster's keeper reads it.
"""

import ctypes
import signal
import threading
import time
from contextlib import suppress
from types import FrameType, TracebackType

from django.db import connections

from workflows.conf import config
from workflows.store.jobs import JobRow
from workflows.store.session import session_of

_RING_EVERY = 0.5
# In place of a job's id, where a deadline covers more than one.
SEVERAL = -1


class Overrun(BaseException):
    """Not an `Exception`, so that a handler's `except Exception` lets it pass."""


class Deadline(ctypes.Structure):
    """When a thread is overdue, by `time.monotonic`, and the job that it runs. 0 is none."""

    _fields_ = (
        ("at", ctypes.c_double),
        ("database", ctypes.c_int),
        ("job", ctypes.c_int64),
        ("claim", ctypes.c_int64),
    )


class Watch:
    """Enforces limits on the thread that created it."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._rings = threading.current_thread() is threading.main_thread()
        self._seconds = 0.0
        self._armed = self._rang = False

    def begin(self, database: int) -> None:
        """From here until `end`, the thread is at the engine's own work, and must not hang."""
        self._deadline.database = database
        self._allow(config().TIME_LIMIT)

    def take_alarm(self) -> None:
        """django-q2 resets the signal's handler after each task of the project's own."""
        if self._rings:
            signal.signal(signal.SIGALRM, self._ring)

    def end(self) -> None:
        self._deadline.at = self._deadline.job = 0

    def limit(self, job: JobRow, seconds: float) -> "Watch":
        self._deadline.job, self._deadline.claim, self._seconds = job.id, job.claim, seconds
        return self

    def __enter__(self) -> None:
        self._deadline.at = time.monotonic() + self._seconds
        if self._rings:
            self._armed, self._rang = True, False
            signal.setitimer(signal.ITIMER_REAL, self._seconds, _RING_EVERY)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._armed = False
        if self._rings:
            signal.setitimer(signal.ITIMER_REAL, 0)
        self._allow(config().TIME_LIMIT)
        # Cleaning up after the alarm often fails, and that error is not the story.
        if self._rang and error is not None and not isinstance(error, Overrun):
            raise Overrun().with_traceback(traceback) from error

    def _allow(self, seconds: float) -> None:
        self._deadline.job = 0
        self._deadline.at = time.monotonic() + max(seconds, config().LEASE)

    def _ring(self, number: int, frame: FrameType | None) -> None:
        # On the way in or out, raising would leave the alarm on.
        if not self._armed or (frame and _is_switching(frame)):
            return
        self._rang = True
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None:
                with suppress(Exception):  # The connection is about to be discarded.
                    session_of(connection).interrupt()
        raise Overrun


def _is_switching(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in (__name__, "contextlib")
