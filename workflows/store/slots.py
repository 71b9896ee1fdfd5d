"""Several connections behind the one object that Django gives a thread for a database.

All that object knows of its connection is in its `__dict__`. Changing that, and not the object,
serves code that has kept `connections[alias]` as well as code that looks it up.
"""

from contextlib import suppress
from typing import Any

from django.db import Error, connections

from workflows.store.session import session_of


class Slot:
    """One connection. `wrapper` always stands for it; the thread's object does after `enter`."""

    def __init__(self, original: Any) -> None:
        self.wrapper: Any = object.__new__(type(original))
        self.wrapper.__dict__ = vars(original)

    def enter(self, threads_own: Any) -> None:
        threads_own.__dict__ = self.wrapper.__dict__

    def make_ready(self) -> None:
        """Readies it for jobs. Their transactions keep to it, whichever slot is entered later."""
        session = session_of(self.wrapper)
        session.connection = self.wrapper
        session.tune()
        session.replan()

    def close(self) -> None:
        with suppress(Error):
            self.wrapper.close()


def discard_connections() -> None:
    """Closes this thread's connections, and forgets whatever they were in the middle of."""
    connection: Any
    for connection in connections.all(initialized_only=True):
        with suppress(Error):
            connection.close()
        settings, alias = connection.settings_dict, connection.alias
        vars(connection).clear()
        connection.__init__(settings, alias)
