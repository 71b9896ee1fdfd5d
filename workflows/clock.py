"""Due times are seconds since the epoch, so no time zone setting can make one ambiguous."""

from datetime import UTC, datetime

from django.conf import settings

# The due time of a timer whose deadline field is empty: past the year 9999.
NEVER = 1e12


def to_datetime(timestamp: float) -> datetime | None:
    """The moment as this project's models hold it: aware or naive, as `USE_TZ` says."""
    if timestamp >= datetime(9999, 12, 30, tzinfo=UTC).timestamp():
        return None
    return datetime.fromtimestamp(max(timestamp, 0), UTC if settings.USE_TZ else None)
