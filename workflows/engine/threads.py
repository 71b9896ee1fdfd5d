"""Connectors' threads.

Each call has a thread, which needs no database connection. One clerk journals the results,
two settlers commit what follows, and a timekeeper watches the limits. So a result is safe at
once, whatever the worker's main thread is busy with.
"""

import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Protocol, TypeVar

from django.db import Error, connections

from workflows.conf import config
from workflows.engine import journal
from workflows.engine.calls import Call, overrun
from workflows.engine.executor import Executor
from workflows.engine.outages import Outage, lost_database
from workflows.engine.time_limits import SEVERAL, Deadline, Watch
from workflows.store.faults import is_conflict
from workflows.store.jobs import JobRow
from workflows.store.session import session_of

T = TypeVar("T")

SETTLERS = 2
# One for each settler, and the last for all the calls together.
DEADLINES = SETTLERS + 1
# How long an idle clerk or settler keeps its connection.
LINGER = 1.0
_TICK = 0.05
_CALL = "workflows call"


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
        *self._settlers_deadlines, self._deadline = deadlines
        self._changed = threading.Condition()
        # Calls whose jobs are still claimed; those still awaited, with their deadline and thread;
        # and those past their limit. A thread cannot be killed, so these last keep their slots.
        self._in_hand: set[Call] = set()
        self._awaited: dict[Call, tuple[float, threading.Thread]] = {}
        self._overdue: set[Call] = set()
        self._to_journal: queue.SimpleQueue[tuple[Call, str, bool]] = queue.SimpleQueue()
        self._to_settle: queue.SimpleQueue[tuple[Call, BaseException | None]] = queue.SimpleQueue()
        self._late_results = 0
        self._started = False
        self._connected_until = 0.0

    def has_room(self, promised: int) -> bool:
        """For one more call, beside the `promised` that are about to be launched."""
        slots = config().CONNECTOR_THREADS
        running = len(self._awaited) + len(self._overdue)
        return running + promised < slots and len(self._in_hand) + promised < 2 * slots

    @property
    def is_idle(self) -> bool:
        return not self._in_hand and not self._late_results

    @property
    def may_be_connected(self) -> bool:
        return not self.is_idle or time.monotonic() < self._connected_until

    @property
    def is_writing(self) -> bool:
        return len(self._in_hand) > len(self._awaited)

    @property
    def is_clogged(self) -> bool:
        return 2 * len(self._overdue) >= config().CONNECTOR_THREADS

    def claims(self, db: str) -> set[tuple[int, int]]:
        """The id and the claim of each job that a thread is working on."""
        with self._changed:
            return {(call.job.id, call.job.claim) for call in self._in_hand if call.db == db}

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_idle)

    def launch(self, call: Call) -> None:
        if not self._started:
            self._started = True
            settlers = [partial(self._settler, each) for each in self._settlers_deadlines]
            helpers: list[Callable[[], None]] = [self._clerk, self._timekeeper, *settlers]
            for helper in helpers:
                threading.Thread(target=helper, name="workflows", daemon=True).start()
        thread = threading.Thread(target=self._call, args=(call,), name=_CALL, daemon=True)
        with self._changed:
            self._in_hand.add(call)
            self._awaited[call] = (time.monotonic() + call.patience, thread)
            self._publish_deadline()
        try:
            thread.start()
        except RuntimeError as error:
            self._ended(call, error)

    def _call(self, call: Call) -> None:
        outcome: str | BaseException
        try:
            outcome = call.make()
        except BaseException as error:
            outcome = _LostDatabase() if lost_database(call.db, error) else error
        self._ended(call, outcome)
        _disconnect()

    def _ended(self, call: Call, outcome: str | BaseException) -> None:
        with self._changed:
            late = self._awaited.pop(call, None) is None
            self._overdue.discard(call)
            self._publish_deadline()
            if isinstance(outcome, str):
                self._late_results += late
                self._to_journal.put((call, outcome, late))
            elif not late:
                self._to_settle.put((call, outcome))
        self._owner.wake()

    def _clerk(self) -> None:
        for call, result, late in _arrivals(self._to_journal):
            error = None
            try:
                self._owner.outages[call.db].persist(partial(_journal, call, result, late=late))
            except Exception as problem:
                error = problem
            if late:
                with self._changed:
                    self._late_results -= 1
                    self._changed.notify_all()
            else:
                self._to_settle.put((call, error))

    def _timekeeper(self) -> None:
        while True:
            time.sleep(_TICK)
            with self._changed:
                now = time.monotonic()
                overdue = [(call, t) for call, (limit, t) in self._awaited.items() if limit < now]
                for call, _thread in overdue:
                    self._overdue.add(call)
                    del self._awaited[call]
                self._publish_deadline()
            for call, thread in overdue:
                error = overrun(call.task)
                if frame := sys._current_frames().get(thread.ident or 0):
                    error.add_note(f"It was at:\n{''.join(traceback.format_stack(frame)[-12:])}")
                self._to_settle.put((call, error))
                self._owner.wake()

    def _publish_deadline(self) -> None:
        """For a call that holds the interpreter's lock, and so stops the timekeeper too."""
        deadline = self._deadline
        if len(self._awaited) == 1:
            (call,) = self._awaited
            deadline.database = self._owner.databases.index(call.db)
            deadline.job, deadline.claim = call.job.id, call.job.claim
        else:
            deadline.job = SEVERAL if self._awaited else 0
        if self._awaited:
            deadline.at = max(limit for limit, _thread in self._awaited.values())
        else:
            deadline.at = time.monotonic() + config().TIME_LIMIT if self._overdue else 0

    def _settler(self, deadline: Deadline) -> None:
        watch = Watch(deadline)
        for call, error in _arrivals(self._to_settle):
            host = _Settler(self._owner, watch)
            lost = not host.settle(call, error)
            with self._changed:
                self._in_hand.discard(call)
                self._connected_until = time.monotonic() + LINGER
                # Only now, or the worker would leave the job to this thread.
                if lost or host.still_claimed:
                    self._owner.left_claimed(call.db, call.job if lost else None)
                self._changed.notify_all()
            self._owner.wake()


class _Settler:
    """The executor's host for one call's end, on a settler's thread. It claims nothing."""

    catches: tuple[type[BaseException], ...] = (BaseException,)

    def __init__(self, owner: Owner, watch: Watch) -> None:
        self._owner = owner
        self._watch = watch
        self.still_claimed = False

    def settle(self, call: Call, error: BaseException | None) -> bool:
        """False if the job is left claimed, to run again as after a crash."""
        if isinstance(error, _LostDatabase):
            return False
        # The connection may have died while it was idle. The claim makes a second try safe.
        tries = 2
        while tries:
            try:
                self._owner.outages[call.db].persist(partial(_connect, call.db))
                self._watch.begin(self._owner.databases.index(call.db))
                if error is None:
                    Executor(call.db, self).execute(call.job)
                else:
                    no_effect = call.had_no_effect(error)
                    Executor(call.db, self).fail(call.job, error, no_effect=no_effect)
            except BaseException as problem:
                _disconnect()
                if is_conflict(problem):
                    time.sleep(_TICK)
                elif not (tries := tries - 1):
                    self._owner.outages[call.db].failed(problem)
            else:
                return True
            finally:
                self._watch.end()
        return False

    def limit(self, job: JobRow, seconds: float) -> AbstractContextManager[None]:
        return self._watch.limit(job, seconds)

    def picker_after(self, db: str, *, launching: bool = False) -> None:
        return None

    def launch(self, call: Call) -> None:
        # An operator dropped the journaled result before it was applied: call afresh.
        Executor(call.db, self).release(call.job, time.time())

    def failed(self, error: BaseException) -> None:
        return None

    def left_claimed(self, db: str) -> None:
        self.still_claimed = True


def any_call_is_running() -> bool:
    return any(thread.name == _CALL for thread in threading.enumerate())


def _arrivals(waiting: "queue.SimpleQueue[T]") -> Iterator[T]:
    """Each item as it comes. While none comes, the thread gives up its connections."""
    # A pool makes connecting cheap, and is small.
    pooled = any(db.get("OPTIONS", {}).get("pool") for db in connections.settings.values())
    while True:
        try:
            item = waiting.get(timeout=0 if pooled else LINGER)
        except queue.Empty:
            _disconnect()
            item = waiting.get()
        yield item


def _connect(db: str) -> None:
    session_of(connections[db]).tune()


def _disconnect() -> None:
    with suppress(Error):
        connections.close_all()


def _journal(call: Call, result: str, *, late: bool) -> None:
    _connect(call.db)
    journal.write_result(call.db, call.job, result, given_up=late)
