"""The databases that hold records. No check here opens a connection."""

import re
from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage
from django.db import connections, router

from workflows.checks.reporting import listed, problem, suggest
from workflows.definition import registry
from workflows.models import Job

# For `UPDATE ... RETURNING`.
OLDEST_SQLITE = (3, 35)


def check_databases() -> Iterator[CheckMessage]:
    for alias in registry.databases():
        if alias not in connections:
            hint = suggest(alias, connections, f"The aliases are {listed(connections)}.")
            message = f"Workflows are to run on {alias!r}, which is not in DATABASES."
            yield problem("E703", "DATABASES", message, hint)
            continue
        yield from _vendor(alias, connections[alias])
        if not router.allow_migrate_model(alias, Job):
            yield problem(
                "E706",
                "DATABASE_ROUTERS",
                f"A router keeps the engine's tables from {alias!r}, which holds workflow records. "
                f"A record and its jobs must commit together.",
                f"Make allow_migrate() return True for the app 'workflows' on {alias!r}, then "
                f"run: manage.py migrate --database {alias}",
            )


def _vendor(alias: str, connection: Any) -> Iterator[CheckMessage]:
    subject = f"DATABASES[{alias!r}]"
    if connection.vendor == "sqlite":
        yield from _sqlite(subject, connection)
    elif connection.vendor != "postgresql":
        hint = "Use PostgreSQL or SQLite, or route the workflow models to a database that is one."
        yield problem("E704", subject, f"Workflows cannot run on {connection.display_name}.", hint)


def _sqlite(subject: str, connection: Any) -> Iterator[CheckMessage]:
    if connection.Database.sqlite_version_info < OLDEST_SQLITE:
        found = ".".join(map(str, connection.Database.sqlite_version_info))
        message = f"Workflows need SQLite 3.35 or later, and this Python has {found}."
        yield problem("E704", subject, message, "Use a newer Python build, or PostgreSQL.")
    options = connection.settings_dict["OPTIONS"]
    queues = str(options.get("transaction_mode")).upper() in ("IMMEDIATE", "EXCLUSIVE")
    logs_ahead = re.search(r"journal_mode\W+wal", options.get("init_command", ""), re.IGNORECASE)
    if not (queues and logs_ahead) and not connection.is_in_memory_db():
        yield problem(
            "W705",
            subject,
            "On these SQLite options workflows run, but your own code may meet 'database is "
            "locked' while a worker writes.",
            "Set 'OPTIONS': {'init_command': 'PRAGMA journal_mode=WAL', "
            "'transaction_mode': 'IMMEDIATE', 'timeout': 20}.",
        )
