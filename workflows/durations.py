"""Every duration in the API is seconds or a `timedelta`."""

import math
from datetime import timedelta

Duration = float | timedelta


def seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)


def is_duration(value: object) -> bool:
    """Whether `value` is a finite length of time that is not negative."""
    if isinstance(value, bool) or not isinstance(value, int | float | timedelta):
        return False
    return 0 <= seconds(value) < math.inf
