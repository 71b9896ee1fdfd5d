"""Tells idle workers that there is a new job. Only a hint: a lost one costs time and no more."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error, connections

from workflows.store.session import Session, session_of
from workflows.store.statement import Statement

# A process sends at most one in this many seconds, so a listener looks again after that.
QUIET = 0.005

_NOTIFY = Statement("SELECT pg_notify('workflows', %s)")
_LISTEN = Statement("LISTEN workflows", prepare=False)
_last_sent: dict[str, float] = {}

# The worker of this process, if it is one. Called with the database and the lane.
local_listeners: list[Callable[[str, str], None]] = []


def send(db: str, lane: str = "") -> None:
    """Call it after the commit: within one, NOTIFY makes all commits wait for each other."""
    for listener in local_listeners:
        listener(db, lane)
    now = time.monotonic()
    if now - _last_sent.get(db, -QUIET) >= QUIET and connections[db].vendor == "postgresql":
        _last_sent[db] = now
        with suppress(Error):
            session_of(connections[db]).run([_NOTIFY(lane)])


def listen(session: Session, heard: Callable[[str], None]) -> None:
    """Calls `heard` with each hint's lane, during any query or `receive`."""
    session.raw.add_notify_handler(lambda notice: heard(notice.payload))
    session.run([_LISTEN()])


def receive(session: Session) -> None:
    """Reads what has arrived on an idle connection."""
    link: Any = session.raw.pgconn
    with session.connection.wrap_database_errors:
        link.consume_input()
    while notice := link.notifies():
        link.notify_handler(notice)
