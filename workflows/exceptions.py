"""What handlers raise to steer the engine, and what the engine raises at callers."""

import math

from workflows.durations import Duration, seconds


class WorkflowError(Exception):
    """The API was used in a way that cannot work. The message names the cure."""


class StaleRecord(WorkflowError):
    """The record moved, or was deleted, after this copy of it was loaded."""


class PermanentError(Exception):
    """Raise it in a handler when another attempt would fail too."""


class RetryAfter(Exception):
    """Raise it in a handler to run again after `duration`, without using an attempt."""

    def __init__(self, duration: Duration) -> None:
        super().__init__(duration)
        self.seconds = seconds(duration)
        if not math.isfinite(self.seconds):
            raise ValueError(f"RetryAfter needs seconds or a timedelta, not {duration!r}.")

    def __str__(self) -> str:
        return f"Asked to run again after {self.seconds:g} s."


class Ignore(Exception):
    """Raise it in a transition to drop the event that ran it."""


class NoMatchingRoute(PermanentError):
    """None of the routes' conditions held."""


class InvalidResult(PermanentError):
    """A handler ran to its end, but what it returned or set cannot be used."""


class TimeLimitExceeded(Exception):
    """A handler ran longer than its `time_limit`."""


class WorkerCrashed(Exception):
    """A job's worker died under it more often than `MAX_CRASHES` allows."""
