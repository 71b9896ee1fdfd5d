"""`atomic()` for the engine: its statements travel with BEGIN and COMMIT, not between them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, Self

from django.db import DatabaseError, Error, connections, transaction

from workflows.store import ahead, hints
from workflows.store.faults import explain, is_conflict
from workflows.store.pipeline import Pipeline
from workflows.store.session import session_of
from workflows.store.statement import COMMIT, Query, Rows, Statement

logger = logging.getLogger("workflows")

_COMMIT_AND_BEGIN = Statement("COMMIT AND CHAIN", prepare=False)
_REOPENINGS = 10
_TAKE_WRITE_LOCK = Statement("UPDATE workflows_pause SET step = step WHERE 0")


def run(db: str, *queries: Query) -> list[Rows]:
    """Runs the queries in whatever transaction is open."""
    try:
        return session_of(connections[db]).run(queries)
    except DatabaseError as error:
        explain(error)
        raise


class _Hint(partial[None]):
    """The one commit hook that runs no code of the project's."""


class Transaction:
    """A transaction, or a savepoint in the caller's.

    `opening` runs first and leaves its rows in `opened`. What is given to `later` runs before
    the next `ask`, or with the commit; call `flush` before reading it back through the ORM.

    A `final` one belongs to a job. Its commit hooks cannot fail it. Inside a test's
    transaction it still checks deferred constraints and runs those hooks.
    """

    _from_testcase = False  # Django asks this of each open atomic block.

    def __init__(
        self,
        db: str,
        *opening: Query,
        final: bool = False,
        savepoint: bool = True,
        opened: list[Rows] | None = None,
    ) -> None:
        self.db = db
        self.session = session_of(connections[db])
        self.connection: Any = self.session.connection
        self.opened: list[Rows] = opened or []
        # The rows of the queries that went with the commit.
        self.closed: list[Rows] = []
        self.committed = False
        # Runs between the commit and its hooks.
        self.before_hooks: Callable[[], object] | None = None
        # The opening of the next transaction, if the caller will enter that before any other
        # query. It goes with the commit, unless hooks must run between the two. If it did,
        # `opened_ahead` has its rows, to hand to that transaction.
        self.next_opening: Sequence[Query] = ()
        self.opened_ahead: list[Rows] | None = None
        # If it fails, the caller's next query will be another transaction's opening.
        self.is_followed = False
        self._is_begun = opened is not None
        self._is_sent = False
        self._opening = opening
        self._final = final
        self._pending: list[Query] = []
        self._nested = not self.connection.autocommit
        by_hand = self.session.batches and not self._nested
        self._atomic = None if by_hand else transaction.atomic(db, savepoint=savepoint)
        self._hooks_before = len(self.connection.run_on_commit)

    def ask(self, query: Query) -> Rows:
        self._pending.append(query)
        return self.flush()[-1]

    def later(self, *queries: Query) -> None:
        self._pending.extend(queries)

    def flush(self) -> list[Rows]:
        pending, self._pending = self._pending, []
        return self.session.run(pending) if pending else []

    def on_commit(self, hook: Callable[[], object]) -> None:
        self.connection.on_commit(hook, robust=True)

    def hint(self, lane: str = "") -> None:
        """Tells idle workers of a new job, after the commit."""
        self.on_commit(_Hint(hints.send, self.db, lane))

    def begin_early(self) -> Pipeline | None:
        """Before the block: sends the opening, if it can do so without waiting for the answer."""
        if self.session.is_pipelined and not self._is_begun:
            self._is_sent = self.session.send([self.session.begin(), *self._opening])
        return self.session.pipeline if self._is_sent else None

    def commit_early(self) -> Pipeline | None:
        """The same for the commit, as the block's last act, unless hooks must follow it at once."""
        hooks = (hook for _savepoints, hook, _robust in self.connection.run_on_commit)
        if self.session.is_pipelined and all(isinstance(hook, _Hint) for hook in hooks):
            self._is_sent = self.session.send(self._closing())
        return self.session.pipeline if self._is_sent else None

    def _exchange(self, queries: Sequence[Query], optional: int = 0) -> list[Rows]:
        """The queries' rows. They may have been sent early."""
        was_sent, self._is_sent = self._is_sent, False
        return self.session.receive(optional) if was_sent else self.session.run(queries, optional)

    def __enter__(self) -> Self:
        # Above READ COMMITTED, a lock that had to wait fails if its holder changed the row.
        # Nothing has run yet, so it is safe to begin again and see that change.
        for _ in range(0 if self._nested else _REOPENINGS):
            try:
                return self._open()
            except DatabaseError as error:
                if self.connection.vendor == "sqlite" or not is_conflict(error):
                    raise
        return self._open()

    def _open(self) -> Self:
        if self._atomic is None:
            self._set_open(True)
            lead = [self.session.begin()]
        else:
            lead = self._enter_atomic(self._atomic)
        try:
            if not self._is_begun and (lead or self._opening):
                self.opened = self._exchange([*lead, *self._opening])[len(lead) :]
        except BaseException as error:
            self._abort(error)
            raise
        if self._atomic is None:
            # Only now, or psycopg would send a BEGIN of its own. Its setter refuses from here on.
            self.session.raw._autocommit = False
        return self

    def _enter_atomic(self, atomic: transaction.Atomic) -> list[Query]:
        connection = self.connection
        if connection.vendor != "sqlite":
            atomic.__enter__()
            return []
        # On SQLite a transaction that reads first cannot wait for the write lock later.
        mode = connection.transaction_mode
        connection.transaction_mode = "IMMEDIATE"
        try:
            atomic.__enter__()
        finally:
            connection.transaction_mode = mode
        return (
            [_TAKE_WRITE_LOCK()] if self._nested and self._opening and mode != "IMMEDIATE" else []
        )

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            self._abort(error)
            return
        connection = self.connection
        try:
            connection.validate_no_broken_transaction()
            if self._atomic is None:
                opened_ahead = self._commit_by_hand()
            else:
                self.closed = self.flush()
                if self._final and self._nested:
                    connection.check_constraints()
        except BaseException as problem:
            self._abort(problem)
            raise
        hooks = []
        if self._final or not self._nested:
            hooks = connection.run_on_commit[self._hooks_before :]
            del connection.run_on_commit[self._hooks_before :]
        if self._atomic is None:
            self._set_open(False)
            self.opened_ahead = ahead.if_whole(self.db, opened_ahead, self.next_opening)
        else:
            self._atomic.__exit__(None, None, None)
        self.committed = True
        if self.before_hooks:
            self.before_hooks()
        self._run_hooks(hooks)

    def _closing(self) -> list[Query]:
        if self.connection.run_on_commit:
            self.next_opening = ()
        commit = _COMMIT_AND_BEGIN if self.next_opening else COMMIT
        return [*self._pending, commit(), *self.next_opening]

    def _commit_by_hand(self) -> list[Rows]:
        results = self._exchange(self._closing(), len(self.next_opening))
        self.closed = results[: len(self._pending)]
        return results[len(self._pending) + 1 :]

    def _run_hooks(self, hooks: list[Any]) -> None:
        while hooks:
            _savepoints, hook, robust = hooks.pop(0)
            try:
                hook()
            except (Exception, SystemExit):
                if not (robust or self._final):
                    raise
                logger.exception("An on_commit hook raised. Its transaction stays committed.")
            if self._nested:
                hooks += self.connection.run_on_commit[self._hooks_before :]
                del self.connection.run_on_commit[self._hooks_before :]

    def _abort(self, error: BaseException) -> None:
        explain(error)
        with suppress(self.connection.Database.Error):
            self.session.interrupt()
        if self._atomic is not None:
            self._atomic.__exit__(type(error), error, None)
            return
        connection = self.connection
        self._set_open(False)
        if connection.closed_in_transaction:
            connection.connection = None
            return
        if self.is_followed and self.session.put_off_rollback():
            connection.run_on_commit = []
            return
        try:
            connection.rollback()
        except Error:
            connection.close()

    def _set_open(self, is_open: bool) -> None:
        """What `Atomic` notes on the connection."""
        self.session.raw._autocommit = True
        self.session.owes_rollback &= is_open
        connection = self.connection
        connection.in_atomic_block = is_open
        connection.autocommit = not is_open
        connection.commit_on_exit = True
        connection.needs_rollback = False
        connection.atomic_blocks[:] = [self] if is_open else []
        connection.savepoint_ids.clear()
