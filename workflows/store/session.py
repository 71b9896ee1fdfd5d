"""Runs fixed statements on Django's connection, in as few round trips as the driver allows."""

from collections.abc import Callable, Sequence
from typing import Any

from workflows.store.statement import Query, Rows, Statement

# Each statement's plan costs the server memory, and the shapes of UPDATE have no natural bound.
MOST_PREPARED = 300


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
            pipelined = hasattr(connection.connection, "pgconn")
            session = (BatchSession if pipelined else Session)(connection)
            connection._workflows_session = session
    return session


class Session:
    """One statement at a time, for SQLite and psycopg2."""

    batches = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.raw = connection.connection

    @property
    def lost(self) -> bool:
        """Whether the link has broken or been closed."""
        return self.raw is not self.connection.connection or bool(getattr(self.raw, "closed", 0))

    def run(self, queries: Sequence[Query]) -> list[Rows]:
        results: list[Rows] = []
        with self.connection.cursor() as cursor:
            for statement, values in queries:
                sql = statement.sql[self.connection.vendor]
                if sql:
                    cursor.execute(sql, values)
                results.append(cursor.fetchall() if sql and cursor.description else [])
        return results

    def tune(self) -> bool:
        """Readies a worker's long-lived connection. True if it leads straight to PostgreSQL."""
        return False

    def interrupt(self) -> None:
        """Cancels a query that an exception has left running, with the locks that it holds."""


class BatchSession(Session):
    """psycopg 3: any number of statements as one text, prepared where that is safe."""

    batches = True

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._cursor = connection.create_cursor()
        adapters = connection.Database.adapt.Transformer(self._cursor)
        self._literal: Callable[[Any], bytes] = adapters.as_literal
        self._texts: dict[Statement, bytes] = {}
        self._direct: bool | None = None

    def run(self, queries: Sequence[Query]) -> list[Rows]:
        connection = self.connection
        if connection.needs_rollback:
            connection.validate_no_broken_transaction()
        with connection.wrap_database_errors:
            text = b"; ".join([self._render(*query) for query in queries])
            cursor = self._cursor
            if connection.execute_wrappers or connection.queries_logged:
                cursor = connection.cursor()
                cursor.execute(text.decode())
            else:
                cursor.execute(text, prepare=False)
            results = []
            for _ in queries:
                results.append(cursor.fetchall() if cursor.pgresult.nfields else [])
                cursor.nextset()
            return results

    def _render(self, statement: Statement, values: Sequence[Any]) -> bytes:
        text = self._texts.get(statement) or self._text(statement, len(values))
        literal = self._literal
        return text % tuple([b"NULL" if value is None else literal(value) for value in values])

    def _text(self, statement: Statement, count: int) -> bytes:
        sql = statement.sql["postgresql"]
        # psycopg discards every prepared statement at times, if it prepares some of its own.
        ours = self._direct and self.raw.prepare_threshold is None
        if ours and statement.name and len(self._texts) < MOST_PREPARED:
            marks = tuple(f"${number + 1}" for number in range(count))
            self._cursor.execute(f"PREPARE {statement.name} AS {sql % marks}")
            arguments = f"({', '.join(['%s'] * count)})" if count else ""
            sql = f"EXECUTE {statement.name}{arguments}"
        self._texts[statement] = sql.encode()
        return self._texts[statement]

    def tune(self) -> bool:
        if self._direct is None:
            # A pooler makes up the pid that it announces, and keeps neither PREPARE nor LISTEN.
            pid = self.run([_BACKEND_PID()])[0][0][0]
            self._direct = pid == self.raw.info.backend_pid and not self.connection.pool
            self._texts.clear()
        return self._direct

    def interrupt(self) -> None:
        if not self.raw.closed and self.raw.info.transaction_status.name == "ACTIVE":
            self.raw.cancel()


_BACKEND_PID = Statement("SELECT pg_backend_pid()", prepare=False)
