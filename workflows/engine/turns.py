"""Shares SQLite's one write lock between a cluster's workers and the project's other writers.

SQLite keeps no queue: a writer that finds the lock taken looks again within 100 ms, so busy
workers could keep it out until its timeout. They therefore take turns, and all stand back
regularly for longer than that.
"""

import fcntl
import os
import struct
import tempfile
import time
from functools import cache

from django.db import connections

LONGEST_SPELL = 0.5
GAP = 0.12
# How soon a worker asks again.
RETRY = 0.01

# When the present spell of work began, and when its last turn ended.
_SPELL = struct.Struct("dd")


class Turns:
    """For a database with row locks, where it is always everyone's turn."""

    matter = False

    def take(self) -> bool:
        return True

    def give_back(self, *, worked: bool) -> None:
        return None


class _SQLiteTurns(Turns):
    matter = True

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        os.pwrite(self._file.fileno(), _SPELL.pack(0, 0), 0)
        self._began: float | None = None

    def take(self) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        began, ended = _SPELL.unpack(os.pread(self._file.fileno(), _SPELL.size, 0))
        if (now := time.monotonic()) - ended >= GAP:
            began = now
        elif ended - began >= LONGEST_SPELL:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
            return False
        self._began = began
        return True

    def give_back(self, *, worked: bool) -> None:
        if worked and self._began is not None:
            os.pwrite(self._file.fileno(), _SPELL.pack(self._began, time.monotonic()), 0)
        self._began = None
        fcntl.lockf(self._file, fcntl.LOCK_UN)


@cache
def of(db: str) -> Turns:
    """Shared with the processes that are forked after the first call."""
    return _SQLiteTurns() if connections[db].vendor == "sqlite" else Turns()
