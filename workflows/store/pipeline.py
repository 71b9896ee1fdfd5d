"""Prepared statements in libpq's pipeline mode, for a lasting connection with no pooler."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from workflows.store.statement import Query, Rows, Statement

# Each statement's plan costs the server memory, and the shapes of UPDATE have no natural bound.
MOST_PREPARED = 300
# Where PostgreSQL finds that a migration has changed a prepared statement's columns, or that
# someone has discarded it. Neither is the job's fault, and a new connection cures both.
_OUTDATED = ("RevalidateCachedQuery", "FetchPreparedStatement")


class Pipeline:
    def __init__(self, connection: Any) -> None:
        self._psycopg = connection.Database
        self._raw = connection.connection
        # Django's cursor knows how the project wants dates and times loaded.
        self._cursor = connection.create_cursor()
        self._dumpers = self._psycopg.adapt.Transformer(self._cursor)
        self._encoding = self._raw.info.encoding
        self._senders: dict[Statement, tuple[Callable[..., None], bytes]] = {}
        self._loaders: dict[Statement, Any] = {}
        # The queries that have been sent, until their answers are read.
        self.unanswered: Sequence[Query] = ()
        # The statements that are being prepared among them, and the place of each one's answer.
        self._preparing: list[tuple[int, Statement]] = []
        self._reading: Generator[Any, Any, None]
        self._results: list[Any] = []
        self._broken: Exception | None = None

    def send(self, queries: Sequence[Query]) -> None:
        ready = [(statement, self._dump(values)) for statement, values in queries]
        link = self._raw.pgconn
        try:
            self.unanswered = queries
            link.enter_pipeline_mode()
            for place, (statement, values) in enumerate(ready):
                send, what = self._senders.get(statement) or self._sender(statement, place)
                send(what, values)
            link.pipeline_sync()
            if link.flush():
                self._raw.wait(self._psycopg.generators.send(link))
            self._results = []
            self._reading = self._read(link, len(queries) + len(self._preparing))
            next(self._reading, None)
        except BaseException:
            # Halfway through an exchange, it is of no more use.
            self._raw.close()
            raise

    def has_answer(self) -> bool:
        """Reads what has come, without waiting. True once `receive` would not wait either."""
        try:
            self._reading.send(self._psycopg.waiting.Ready.R)
        except StopIteration:
            return True
        return False

    @property
    def has_failed(self) -> bool:
        """Once it has its answer."""
        fatal = self._psycopg.pq.ExecStatus.FATAL_ERROR
        return bool(self._broken) or any(result.status == fatal for result in self._results)

    def receive(self, optional: int = 0) -> list[Rows]:
        queries, results = self.unanswered, self._results
        try:
            self._raw.wait(self._reading)
            if self._broken:
                raise self._broken
            self._raw.pgconn.exit_pipeline_mode()
            self.unanswered = ()
        except BaseException:
            self._raw.close()
            raise
        while self._preparing:
            place, statement = self._preparing.pop()
            if (result := results.pop(place)).status != self._psycopg.pq.ExecStatus.COMMAND_OK:
                del self._senders[statement]
                results[place] = result
        answers = []
        try:
            for (statement, _values), result in zip(queries, results, strict=True):
                answers.append(self._load(statement, result))
        except self._psycopg.Error:
            if len(answers) < len(queries) - optional:
                raise
        return answers

    def _read(self, link: Any, count: int) -> Generator[Any, Any, None]:
        try:
            for _ in range(count):
                self._results += yield from self._psycopg.generators.fetch_many(link)
            yield from self._psycopg.generators.fetch_many(link)  # The pipeline's end.
        except self._psycopg.Error as error:
            self._broken = error

    def _sender(self, statement: Statement, place: int) -> tuple[Callable[..., None], bytes]:
        sql = statement.sql["postgresql"]
        sql %= tuple(f"${number + 1}" for number in range(sql.count("%s")))
        link, text = self._raw.pgconn, sql.encode(self._encoding)
        if statement.name and len(self._senders) < MOST_PREPARED:
            # In its own turn, so that it can neither fail nor hold up the queries before it.
            link.send_prepare(statement.name.encode(), text)
            self._preparing.append((place + len(self._preparing), statement))
            self._senders[statement] = link.send_query_prepared, statement.name.encode()
        else:
            self._senders[statement] = link.send_query_params, text
        return self._senders[statement]

    def _dump(self, values: Sequence[Any]) -> list[Any]:
        """As text, for the server to read as whatever type each place calls for."""
        encoding = self._encoding
        return [
            None
            if value is None
            else value.encode(encoding)
            if type(value) is str and "\0" not in value
            else b"%d" % value
            if type(value) is int
            else self._dumpers.get_dumper(value, "t").dump(value)
            for value in values
        ]

    def _load(self, statement: Statement, result: Any) -> Rows:
        if count := result.ntuples:
            loader = self._loaders.get(statement)
            is_new = loader is None
            if loader is None:
                loader = self._loaders[statement] = self._psycopg.adapt.Transformer(self._cursor)
            loader.set_pgresult(result, set_loaders=is_new)
            rows: Rows = loader.load_rows(0, count, tuple)
            return rows
        if result.status == self._psycopg.pq.ExecStatus.FATAL_ERROR:
            error = self._psycopg.errors.error_from_result(result, self._encoding)
            if error.diag.source_function in _OUTDATED:
                self._raw.close()
            raise error
        return []
