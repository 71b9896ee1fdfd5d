"""Tells database errors apart, on both databases and both PostgreSQL drivers."""

from django.db import DatabaseError

_MIGRATE = "Has `manage.py makemigrations` been run, and then `manage.py migrate`?"


def _code(error: BaseException | None) -> str:
    for _ in range(20):  # A chain of causes may be a circle.
        if error is not None and not isinstance(error, DatabaseError):
            error = error.__cause__
    cause = None if error is None else error.__cause__
    names = ("sqlstate", "pgcode", "sqlite_errorname")
    return next((str(code) for name in names if (code := getattr(cause, name, None))), "")


def is_conflict(error: BaseException) -> bool:
    """Whether the database broke off a sound transaction because it met another."""
    return _code(error).startswith(("40001", "40P01", "SQLITE_BUSY", "SQLITE_LOCKED"))


def is_cut_off(error: BaseException) -> bool:
    """For an operational error: whether PostgreSQL said goodbye, or its driver got no answer."""
    code = _code(error)
    from_driver = type(error.__cause__).__module__.startswith("psycopg")
    return code.startswith(("08", "57P")) or (from_driver and not code)


def explain(error: BaseException) -> None:
    """Adds the cure to an error about a table or a column that is missing."""
    if not isinstance(error, DatabaseError) or _MIGRATE in (text := str(error)):
        return
    missing = ("no such table", "no such column", "has no column named")
    if _code(error) in ("42P01", "42703") or any(words in text for words in missing):
        error.args = (f"{text}\n{_MIGRATE}",)
