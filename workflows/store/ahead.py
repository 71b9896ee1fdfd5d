"""Transactions that are opened ahead, in the round trip that commits the one before."""

from collections.abc import Sequence
from contextlib import suppress

from django.db import DatabaseError, Error, connections

from workflows.store.faults import explain
from workflows.store.session import session_of
from workflows.store.statement import BEGIN, COMMIT, Query, Rows


def run_and_open(db: str, query: Query, opening: Sequence[Query]) -> tuple[Rows, list[Rows] | None]:
    """Commits the query by itself, and opens a transaction. Returns the rows of both."""
    session = session_of(connections[db])
    try:
        results = session.run([BEGIN(), query, COMMIT(), session.begin(), *opening], len(opening))
    except DatabaseError as error:
        explain(error)
        undo(db)
        raise
    return results[1], if_whole(db, results[4:], opening)


def if_whole(db: str, opened: list[Rows], opening: Sequence[Query]) -> list[Rows] | None:
    """An opening that failed is undone, so that its own job is the one to meet the error."""
    if len(opened) < len(opening):
        undo(db)
        return None
    return opened or None


def undo(db: str) -> None:
    with suppress(Error):  # Then the connection is lost, which its next query will find.
        connections[db].rollback()
