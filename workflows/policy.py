"""Retry delays and the failure decision. Pure: no clock, no database, no Django."""

import random
from dataclasses import dataclass

from workflows.durations import Duration, seconds
from workflows.exceptions import NoMatchingRoute, PermanentError, RetryAfter, WorkerCrashed

LONGEST_WAIT = 365 * 24 * 3600.0
MAX_DEFERRALS = 100


@dataclass(frozen=True)
class Retry:
    """How often a handler is called, and how long the engine waits between the calls."""

    max_attempts: int | None = 1
    initial_interval: Duration = 1
    backoff_coefficient: float = 2
    maximum_interval: Duration | None = None
    jitter: float = 0
    give_up_on: type[BaseException] | tuple[type[BaseException], ...] = ()

    def delay(self, retry: int) -> float:
        """Seconds before retry number `retry`, counted from 0. Jitter adds up to its fraction."""
        ceiling = LONGEST_WAIT if self.maximum_interval is None else seconds(self.maximum_interval)
        first = seconds(self.initial_interval)
        try:
            wait = first * float(self.backoff_coefficient) ** retry
        except OverflowError:
            wait = ceiling if first else 0
        return min(wait * (1 + self.jitter * random.random()), ceiling, LONGEST_WAIT)

    def is_permanent(self, error: BaseException) -> bool:
        return isinstance(error, (PermanentError, self.give_up_on))


@dataclass(frozen=True)
class Rate:
    """At most `count` starts in any period of `per`. Steps that give one name share the rate."""

    count: int
    per: Duration
    name: str | None = None


@dataclass(frozen=True)
class RunAgain:
    delay: float
    uses_attempt: bool


@dataclass(frozen=True)
class GiveUp:
    """No attempt follows. Go to `to`, or with None stay put under an open failure."""

    to: str | None


def decide(
    error: BaseException,
    retry: Retry,
    *,
    attempt: int,
    deferrals: int,
    on_error: str | None,
    last_resort: str | None,
) -> RunAgain | GiveUp:
    """The one failure decision, for steps, connectors, timers, compensations and crashes."""
    if isinstance(error, RetryAfter) and deferrals < MAX_DEFERRALS:
        return RunAgain(min(max(error.seconds, 0), LONGEST_WAIT), uses_attempt=False)
    final = retry.is_permanent(error) or isinstance(error, WorkerCrashed)
    if not final and (retry.max_attempts is None or attempt < retry.max_attempts):
        return RunAgain(retry.delay(attempt - 1), uses_attempt=True)
    return GiveUp(on_error or (None if isinstance(error, NoMatchingRoute) else last_resort))
