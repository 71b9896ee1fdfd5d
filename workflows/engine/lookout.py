"""When a worker looks at one database for jobs, so that it is both prompt and cheap when idle."""

import multiprocessing
import time
from collections import deque
from functools import cache
from typing import Any

from django.db import Error, connections

from workflows.engine.picker import FRESH, Ask, Picker
from workflows.store import hints
from workflows.store.jobs import JobRow
from workflows.store.session import Session, session_of

# Seconds between an idle cluster's looks, where hints arrive and where they do not.
# Its workers share the looking.
WITH_HINTS = 1.0
WITHOUT_HINTS = 0.03
# Workers that hear of a job within this many seconds are taken to have heard of the same one.
SAME_HINT = 0.001


@cache
def last_answer(db: str) -> Any:
    """When a worker last acted on a hint. Shared with the processes forked after the first call."""
    return multiprocessing.RawValue("d")


class Lookout:
    def __init__(self, picker: Picker, peers: int) -> None:
        self._picker = picker
        self._peers = peers
        self._session: Session | None = None
        self._listening = False
        # Lanes that hints have named. Other threads add to it.
        self._heard: deque[str] = deque(maxlen=1000)
        self._look_at = 0.0
        self._quiet_ends = 0.0

    def hear(self, lane: str) -> None:
        self._heard.append(lane)

    def claim(self, ask: Ask) -> JobRow | None:
        """A due job, if there is reason to look and one is found."""
        if self.patience() > 0:
            return None
        session = self._connect()
        picker, now = self._picker, time.monotonic()
        heard = {self._heard.popleft() for _ in range(len(self._heard))}
        was_idle = picker.next_due() > time.time()
        interval = self._peers * (WITH_HINTS if self._listening else WITHOUT_HINTS)
        if heard:
            # A sender that has just sent a hint skips the next few, so look again after that.
            self._quiet_ends = now + 2 * hints.QUIET
        if was_idle:
            if len(heard) == 1 and "" not in heard and self._is_answered(now):
                self._look_at = min(self._look_at, self._quiet_ends)
                return None
            informed = len(heard) == 1 and picker.expect(*heard)
        else:
            session.replan()
            informed = now - picker.surveyed_at <= FRESH
        job = picker.claim(ask) if informed else None
        if job is None:
            picker.survey()
            job = picker.claim(ask)
        again = self._quiet_ends if now < self._quiet_ends else now + interval
        self._look_at = 0 if job else again
        return job

    def _is_answered(self, now: float) -> bool:
        """One job needs one worker. The rest of an idle cluster would only get in its way."""
        last = last_answer(self._picker.db)
        if now - last.value < SAME_HINT:
            return True
        last.value = now
        return False

    def patience(self) -> float:
        """Seconds until there is reason to look."""
        if self._heard or not self._is_connected():
            return 0
        return min(self._look_at - time.monotonic(), self._picker.next_due() - time.time())

    def socket(self) -> int | None:
        """The file on which hints arrive."""
        if self._listening and self._session and self._is_connected():
            return int(self._session.raw.fileno())
        return None

    def receive(self) -> None:
        assert self._session
        try:
            hints.receive(self._session)
        except Error:
            self._session.connection.close()

    def _is_connected(self) -> bool:
        return self._session is not None and not self._session.lost

    def _connect(self) -> Session:
        connection = connections[self._picker.db]
        if self._session and self._session.raw is connection.connection and self._session.lost:
            connection.close()
        session = session_of(connection)
        if session is not self._session:
            self._listening = session.tune()
            if self._listening:
                hints.listen(session, self.hear)
            self._session = session
            self.hear("")
        return session
