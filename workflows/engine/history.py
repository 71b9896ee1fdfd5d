"""Writes history."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

from workflows.engine.hold import Hold
from workflows.errors import ErrorInfo, storable
from workflows.models import History, Trigger
from workflows.store import records

# Of one visit's failed attempts or beats, this many of the first and of the last are kept.
KEPT_AT_EACH_END = 50


@dataclass(slots=True)
class Entry:
    transition: str
    triggered_by: Trigger
    attempt: int | None = None
    actor: Any = None
    reason: str = ""
    error: ErrorInfo | None = None
    key: str = ""
    trace: str = ""


def note(hold: Hold, entry: Entry) -> None:
    """An entry for something that left the record where it was."""
    write(hold, entry, hold.state, timezone.now())


def write(hold: Hold, entry: Entry, source: str, when: datetime) -> None:
    hold.tx.later(records.ADD_HISTORY(*columns(hold, entry, source, when)))


def columns(hold: Hold, entry: Entry, source: str, when: datetime) -> tuple[Any, ...]:
    connection = hold.tx.connection
    actor, error = entry.actor, entry.error
    return (
        hold.key,
        hold.graph.label,
        hold.record.state_version,
        source,
        hold.state,
        entry.transition,
        entry.triggered_by.value,
        entry.attempt,
        actor and History._meta.get_field("actor").get_db_prep_save(actor.pk, connection),
        name_of(actor),
        storable(str(entry.reason)) if entry.reason else "",
        *((error.message, error.exception, error.traceback) if error else ("", "", "")),
        entry.key,
        entry.trace,
        connection.ops.adapt_datetimefield_value(when),
    )


def name_of(actor: Any) -> str:
    return storable(str(actor.get_username())) if actor else ""


def trim(hold: Hold, entry: Entry, count: int) -> None:
    """Keeps history bounded once `entry` has been repeated `count` times in this visit."""
    if count > 2 * KEPT_AT_EACH_END:
        repeats = hold.rows(History).filter(
            version=hold.record.state_version,
            transition=entry.transition,
            triggered_by=entry.triggered_by,
        )
        ids = list(repeats.values_list("id", flat=True))
        repeats.filter(id__in=ids[KEPT_AT_EACH_END:-KEPT_AT_EACH_END]).delete()
