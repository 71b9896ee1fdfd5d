"""Retries or abandons every record of a queryset, each in a transaction of its own."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied
from django.db import InterfaceError, OperationalError
from django_fsm import TransitionNotAllowed

from workflows.engine.hold import locked
from workflows.errors import capture
from workflows.exceptions import StaleRecord
from workflows.models.identity import graph_at
from workflows.operations.resolving import abandon_held, retry_held

logger = logging.getLogger("workflows")
_ACTIONS: dict[str, Callable[..., None]] = {"retry": retry_held, "abandon": abandon_held}
_PAGE = 2000


@dataclass
class BulkResult:
    done: int = 0
    skipped: int = 0
    # How many were skipped for each reason.
    reasons: Counter[str] = field(default_factory=Counter)

    def skip(self, error: Exception) -> None:
        self.skipped += 1
        self.reasons[why_skipped(error)] += 1


def why_skipped(error: Exception) -> str:
    """A reason that names no record, so that equal reasons can be counted together."""
    if isinstance(error, PermissionDenied):
        return "No permission."
    if isinstance(error, ObjectDoesNotExist):
        return "The record has been deleted."
    if isinstance(error, StaleRecord):
        return "The record had moved on."
    if isinstance(error, TransitionNotAllowed):
        _record, found, rest = str(error).partition(" is in ")
        return f"It is in {rest}" if found else str(error)
    logger.error("A record was skipped because of an error.", exc_info=error)
    return f"It raised {capture(error, '').exception}, which is in the log."


def primary_keys(queryset: Any) -> Iterator[Any]:
    """The queryset's keys, read from where it writes, a page at a time."""
    keys = queryset.using(queryset.write_db).values_list("pk", flat=True)
    if queryset.query.is_sliced or queryset.query.combinator:
        yield from list(keys)
        return
    keys = keys.order_by("pk").distinct()
    page = list(keys[:_PAGE])
    while page:
        yield from page
        page = list(keys.filter(pk__gt=page[-1])[:_PAGE]) if len(page) == _PAGE else []


def apply_to_each(queryset: Any, action: str, **options: Any) -> BulkResult:
    result, db = BulkResult(), queryset.write_db
    for pk in primary_keys(queryset):
        try:
            with locked(graph_at(queryset.model, pk, db), db, pk) as hold:
                _ACTIONS[action](hold, **options)
        except Exception as error:
            if is_fatal(error):
                raise
            result.skip(error)
        else:
            result.done += 1
    return result


def is_fatal(error: Exception) -> bool:
    """Whether the error is the caller's or the database's, and so would meet every record."""
    return isinstance(error, TypeError | OperationalError | InterfaceError)
