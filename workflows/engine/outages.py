"""Backs off while a database cannot be used, and logs that once."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from django.db import Error, InterfaceError, OperationalError, connections

from workflows.store.faults import is_cut_off

logger = logging.getLogger("workflows")
T = TypeVar("T")

FIRST_WAIT = 0.05
LONGEST_WAIT = 2.0


class Outage:
    """One process's view of one database. Its threads share it."""

    def __init__(self, db: str) -> None:
        self.db = db
        self._wait = 0.0

    @property
    def is_on(self) -> bool:
        return bool(self._wait)

    def failed(self, error: BaseException) -> float:
        """Drops this thread's connection, and says how long to wait."""
        is_news = not self._wait
        wait = self._wait = min(self._wait * 2 or FIRST_WAIT, LONGEST_WAIT)
        if is_news:
            expected = isinstance(error, Error)
            logger.error(
                "Workflows cannot use the database %r, and will keep trying: %s",
                self.db,
                error,
                exc_info=None if expected else error,
            )
        self._disconnect()
        return wait

    def passed(self) -> None:
        if self._wait:
            self._wait = 0
            logger.warning("Workflows can use the database %r again.", self.db)

    def persist(self, action: Callable[[], T]) -> T:
        """Repeats `action` until the database takes it."""
        # One failure says little: the connection may have died long ago, while it was idle.
        with suppress(Error):
            return action()
        self._disconnect()
        while True:
            try:
                result = action()
            except Error as error:
                time.sleep(self.failed(error))
            else:
                self.passed()
                return result

    def _disconnect(self) -> None:
        with suppress(Error):
            connections[self.db].close()


def lost_database(db: str, error: BaseException) -> bool:
    """Whether `error` says that this thread could not reach `db`, or was cut off from it."""
    if not isinstance(error, OperationalError | InterfaceError):
        return False
    connection = connections[db]
    if connection.errors_occurred and not (connection.connection and connection.is_usable()):
        return True
    # `atomic()` reconnects on its way out, which leaves only the error to go by.
    only_one = [used.alias for used in connections.all(initialized_only=True)] == [db]
    return only_one and is_cut_off(error)
