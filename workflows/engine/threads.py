"""Connectors' threads.

Each call has a thread, which needs no database connection. One clerk journals the results
and watches the time limits, and two settlers commit what follows. So a result is safe at once,
whatever the worker's main thread is busy with.
"""

import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Protocol

from django.db import Error, InterfaceError, OperationalError, connections

from workflows.conf import config
from workflows.engine import journal
from workflows.engine.calls import Call, overrun
from workflows.engine.executor import Executor
from workflows.engine.outages import Outage
from workflows.engine.time_limits import Deadline, Watch
from workflows.store.jobs import JobRow
from workflows.store.session import session_of

SETTLERS = 2
_TICK = 0.1


class Owner(Protocol):
    """The worker that these threads belong to."""

    databases: Sequence[str]
    outages: Mapping[str, Outage]

    def wake(self) -> None: ...
    def left_claimed(self, db: str, suspect: JobRow | None = None) -> None: ...


class _LostDatabase(Exception):
    """The handler failed because the record's own database was away."""


class Threads:
    def __init__(self, owner: Owner, deadlines: Sequence[Deadline]) -> None:
        self._owner = owner
        self._deadlines = deadlines
        self._changed = threading.Condition()
        # Calls whose jobs are still claimed; those still awaited, with their deadline and thread;
        # and those past their limit. A thread cannot be killed, so these last keep their slots.
        self._in_hand: set[Call] = set()
        self._awaited: dict[Call, tuple[float, threading.Thread]] = {}
        self._overdue: set[Call] = set()
        self._ended: queue.SimpleQueue[tuple[Call, str | BaseException]] = queue.SimpleQueue()
        self._to_settle: queue.SimpleQueue[tuple[Call, BaseException | None]] = queue.SimpleQueue()
        self._started = False

    @property
    def has_room(self) -> bool:
        slots = config().CONNECTOR_THREADS
        running = len(self._awaited) + len(self._overdue)
        return running < slots and len(self._in_hand) < 2 * slots

    @property
    def is_clogged(self) -> bool:
        return 2 * len(self._overdue) >= config().CONNECTOR_THREADS

    def claims(self, db: str) -> set[int]:
        with self._changed:
            return {call.job.id for call in self._in_hand if call.db == db}

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._in_hand)

    def launch(self, call: Call) -> None:
        if not self._started:
            self._started = True
            _thread(self._clerk).start()
            for deadline in self._deadlines:
                _thread(partial(self._settler, deadline)).start()
        thread = _thread(partial(self._call, call))
        with self._changed:
            self._in_hand.add(call)
            self._awaited[call] = (time.monotonic() + call.task.time_limit, thread)
        try:
            thread.start()
        except RuntimeError as error:
            self._ended.put((call, error))

    def _call(self, call: Call) -> None:
        outcome: str | BaseException
        try:
            outcome = call.make()
        except BaseException as error:
            outcome = _LostDatabase() if _is_outage(call.db, error) else error
        self._ended.put((call, outcome))
        with suppress(Error):
            connections.close_all()

    def _clerk(self) -> None:
        checked = 0.0
        while True:
            with suppress(queue.Empty):
                self._receive(*self._ended.get(timeout=_TICK))
            # What has ended is journaled before any call is judged late.
            if self._ended.empty() and time.monotonic() - checked >= _TICK / 2:
                checked = time.monotonic()
                self._give_up_overdue(checked)

    def _receive(self, call: Call, outcome: str | BaseException) -> None:
        with self._changed:
            awaited = self._awaited.pop(call, None) is not None
        self._owner.wake()
        if isinstance(outcome, str):
            write = partial(_journal, call, outcome, given_up=not awaited)
            self._owner.outages[call.db].persist(write)
        self._overdue.discard(call)
        if awaited:
            self._to_settle.put((call, None if isinstance(outcome, str) else outcome))

    def _give_up_overdue(self, now: float) -> None:
        with self._changed:
            overdue = [(call, t) for call, (limit, t) in self._awaited.items() if limit < now]
            for call, _ in overdue:
                self._overdue.add(call)
                del self._awaited[call]
        for call, thread in overdue:
            error = overrun(call.task)
            if frame := sys._current_frames().get(thread.ident or 0):
                error.add_note(f"It was at:\n{''.join(traceback.format_stack(frame)[-12:])}")
            self._to_settle.put((call, error))
            self._owner.wake()

    def _settler(self, deadline: Deadline) -> None:
        host = _Settler(self._owner, Watch(deadline))
        while True:
            call, error = self._to_settle.get()
            lost = not host.settle(call, error)
            with self._changed:
                self._in_hand.discard(call)
                self._changed.notify_all()
            if lost:
                self._owner.left_claimed(call.db, call.job)
            self._owner.wake()


class _Settler:
    """The executor's host on a settler's thread. It claims nothing."""

    catches: tuple[type[BaseException], ...] = (BaseException,)

    def __init__(self, owner: Owner, watch: Watch) -> None:
        self._owner = owner
        self._watch = watch

    def settle(self, call: Call, error: BaseException | None) -> bool:
        """False if the job is left claimed, to run again as after a crash."""
        if isinstance(error, _LostDatabase):
            return False
        outage = self._owner.outages[call.db]
        # The connection may have died while it was idle. The claim makes a second try safe.
        for _try in range(2):
            try:
                outage.persist(partial(_connect, call.db))
                self._watch.begin(self._owner.databases.index(call.db))
                if error is None:
                    Executor(call.db, self).execute(call.job)
                else:
                    no_effect = call.had_no_effect(error)
                    Executor(call.db, self).fail(call.job, error, no_effect=no_effect)
            except BaseException as problem:
                outage.failed(problem)
            else:
                return True
            finally:
                self._watch.end()
        return False

    def limit(self, job: JobRow, seconds: float) -> AbstractContextManager[None]:
        return self._watch.limit(job, seconds)

    def picker_after(self, db: str, job: JobRow) -> None:
        return None

    def launch(self, call: Call) -> None:
        # An operator dropped the journaled result before it was applied: call afresh.
        Executor(call.db, self).release(call.job, time.time())

    def failed(self, error: BaseException) -> None:
        return None

    def left_claimed(self, db: str) -> None:
        self._owner.left_claimed(db)


def _thread(target: Callable[[], None]) -> threading.Thread:
    return threading.Thread(target=target, name="workflows", daemon=True)


def _connect(db: str) -> None:
    session_of(connections[db]).tune()


def _journal(call: Call, result: str, *, given_up: bool) -> None:
    _connect(call.db)
    journal.write_result(call.db, call.job, result, given_up=given_up)


def _is_outage(db: str, error: BaseException) -> bool:
    connection = connections[db]
    if not isinstance(error, OperationalError | InterfaceError) or not connection.errors_occurred:
        return False
    return connection.connection is None or not connection.is_usable()
