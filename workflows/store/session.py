"""Runs fixed statements on Django's connection, in as few round trips as the driver allows."""

import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from workflows.store.pipeline import Pipeline
from workflows.store.statement import BEGIN, Query, Rows, Statement

# A connection that has run this many batches will last long enough to repay preparing.
LASTING = 20
REPLAN_EVERY = 1.0
_IDLE, _IN_TRANSACTION = 0, 2  # libpq's PQTRANS_IDLE and PQTRANS_INTRANS
_BEGIN_AT = {
    level: Statement(f"BEGIN ISOLATION LEVEL {level.replace('_', ' ')}", prepare=False)
    for level in ("READ_UNCOMMITTED", "READ_COMMITTED", "REPEATABLE_READ", "SERIALIZABLE")
}


def session_of(connection: Any) -> "Session":
    """The session of the driver's connection that `connection` has open, or opens now."""
    session: Session | None = connection.__dict__.get("_workflows_session")
    if (
        session is None
        or session.raw is not connection.connection
        or connection.health_check_enabled
    ):
        connection.close_if_health_check_failed()
        connection.ensure_connection()
        if session is None or session.raw is not connection.connection:
            is_psycopg3 = hasattr(connection.connection, "pgconn")
            session = (Psycopg3Session if is_psycopg3 else Session)(connection)
            connection._workflows_session = session
    return session


class Session:
    """One statement at a time, for SQLite and psycopg2."""

    batches = False
    pipeline: Pipeline | None = None

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.raw = connection.connection
        self.owes_rollback = False

    @property
    def lost(self) -> bool:
        """Whether the link has broken or been closed."""
        return self.raw is not self.connection.connection or bool(getattr(self.raw, "closed", 0))

    @property
    def is_pipelined(self) -> bool:
        """Whether `send` will take any queries."""
        return False

    def begin(self) -> Query:
        """For a session that `batches`: BEGIN at the project's isolation level."""
        if self.owes_rollback:
            return _ROLLBACK_AND_BEGIN()
        level = self.raw.isolation_level
        return _BEGIN_AT[level.name]() if level else BEGIN()

    def put_off_rollback(self) -> bool:
        """Leaves it to the next `begin`, if it can. No other query may come between."""
        if self.is_pipelined:
            self.owes_rollback = self.raw.pgconn.transaction_status == _IN_TRANSACTION
        return self.owes_rollback

    def run(self, queries: Sequence[Query], optional: int = 0) -> list[Rows]:
        """Through a pipeline, a failure in the last `optional` queries only cuts the rows short."""
        results: list[Rows] = []
        with self.connection.cursor() as cursor:
            for statement, values in queries:
                sql = statement.sql[self.connection.vendor]
                if sql:
                    cursor.execute(sql, values)
                results.append(cursor.fetchall() if sql and cursor.description else [])
        return results

    def send(self, queries: Sequence[Query]) -> bool:
        """Sends the queries without waiting, if it can. `receive` then gives their rows."""
        return False

    def receive(self, optional: int = 0) -> list[Rows]:
        assert self.pipeline
        with self.connection.wrap_database_errors:
            return self.pipeline.receive(optional)

    def forget_cursors(self) -> None:
        """For a worker's transaction that is about to end."""

    def replan(self) -> None:
        """For a worker with a backlog to call, between transactions."""

    def tune(self) -> bool:
        """Readies a worker's long-lived connection. True if it leads straight to PostgreSQL."""
        return False

    def interrupt(self) -> None:
        """Cancels a query that an exception has left running, with the locks that it holds."""


class Psycopg3Session(Session):
    """Sends a whole batch of statements in one round trip."""

    batches = True

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._direct: bool | None = None
        self._is_workers = False
        self._batches = 0
        self._replan_at = 0.0
        self._cursors: WeakSet[Any] = WeakSet()

    @property
    def is_pipelined(self) -> bool:
        return self._is_workers and self.pipeline is not None and not self._is_watched

    @property
    def _is_watched(self) -> bool:
        # Whoever logs or wraps queries expects them on Django's cursor.
        return bool(self.connection.execute_wrappers or self.connection.queries_logged)

    def run(self, queries: Sequence[Query], optional: int = 0) -> list[Rows]:
        if self.send(queries):
            return self.receive(optional)
        connection = self.connection
        if connection.features.uses_server_side_binding:
            return super().run(queries)
        sql = "; ".join([statement.sql["postgresql"] for statement, _values in queries])
        results = []
        with connection.cursor() as cursor:
            cursor.execute(sql, [value for _statement, values in queries for value in values])
            driver = cursor.cursor
            for _ in queries:
                results.append(driver.fetchall() if driver.pgresult.ntuples else [])
                driver.nextset()
        return results

    def send(self, queries: Sequence[Query]) -> bool:
        if pipeline := self._pipeline_for(queries):
            if self.connection.needs_rollback:
                self.connection.validate_no_broken_transaction()
            with self.connection.wrap_database_errors:
                pipeline.send(queries)
        return pipeline is not None

    def _pipeline_for(self, queries: Sequence[Query]) -> Pipeline | None:
        if self._is_watched:
            return None
        # psycopg sends an atomic block's BEGIN with the first statement on one of its cursors.
        if not self.raw.autocommit and self.raw.pgconn.transaction_status == _IDLE:
            return None
        if self._is_workers:
            return self.pipeline
        self._batches += 1
        if self._batches == LASTING:
            self._examine()
        # Outside a worker, packages that cache tables or switch schemas need the cursor too.
        return self.pipeline if all(statement.ours for statement, _values in queries) else None

    def replan(self) -> None:
        # A plan made while a table was small scans it whole, and is kept until the next ANALYZE.
        if self._direct and time.monotonic() > self._replan_at:
            self._replan_at = time.monotonic() + REPLAN_EVERY
            self.run([_REPLAN()])

    def tune(self) -> bool:
        self._is_workers = True
        self.connection.chunked_cursor = self._chunked_cursor
        return self._examine()

    def _chunked_cursor(self) -> Any:
        """What `QuerySet.iterator()` reads from."""
        made = type(self.connection).chunked_cursor(self.connection)
        if not self.connection.autocommit:
            self._cursors.add(made.cursor)
        return made

    def forget_cursors(self) -> None:
        # Or an unfinished iterator, when it is freed, would close its cursor in a later
        # transaction, which fails. The base class's `close` sends nothing.
        while self._cursors:
            self.connection.Database.Cursor.close(self._cursors.pop())

    def _examine(self) -> bool:
        if self._direct is None:
            # A pooler makes up the pid that it announces, and keeps neither PREPARE nor LISTEN.
            pid = self.run([_BACKEND_PID()])[0][0][0]
            self._direct = pid == self.raw.info.backend_pid and not self.connection.pool
            # psycopg discards every prepared statement at times, if it prepares some of its own.
            if self._direct and self.raw.prepare_threshold is None:
                self.pipeline = Pipeline(self.connection)
        return self._direct

    def interrupt(self) -> None:
        if not self.raw.closed and self.raw.info.transaction_status.name == "ACTIVE":
            self.raw.cancel()
        if self.pipeline and self.pipeline.unanswered:
            self.raw.close()


_BACKEND_PID = Statement("SELECT pg_backend_pid()", prepare=False)
_ROLLBACK_AND_BEGIN = Statement("ROLLBACK AND CHAIN", prepare=False)
_REPLAN = Statement("DISCARD PLANS", prepare=False)
