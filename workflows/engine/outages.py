"""Backs off while a database cannot be used, and logs that once."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.db import Error, connections

logger = logging.getLogger("workflows")
T = TypeVar("T")

FIRST_WAIT = 0.05
LONGEST_WAIT = 2.0


class Outage:
    """One process's view of one database. Its threads share it."""

    def __init__(self, db: str) -> None:
        self.db = db
        self._wait = 0.0

    def failed(self, error: BaseException) -> float:
        """Drops this thread's connection, and says how long to wait."""
        if not self._wait:
            expected = isinstance(error, Error)
            logger.error(
                "Workflows cannot use the database %r, and will keep trying: %s",
                self.db,
                error,
                exc_info=None if expected else error,
            )
        self._wait = min(self._wait * 2 or FIRST_WAIT, LONGEST_WAIT)
        with suppress(Error):
            connections[self.db].close()
        return self._wait

    def passed(self) -> None:
        if self._wait:
            self._wait = 0
            logger.warning("Workflows can use the database %r again.", self.db)

    def persist(self, action: Callable[[], T]) -> T:
        """Repeats `action` until the database takes it."""
        while True:
            try:
                result = action()
            except Error as error:
                time.sleep(self.failed(error))
            else:
                self.passed()
                return result
