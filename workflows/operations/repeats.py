"""Keeps one answer from running a transition twice.

A transition with no target leaves `state_version` as it was, so only history shows that it ran.
"""

from collections.abc import Callable
from typing import Any

from django.db.models import Max, QuerySet
from django_fsm.exceptions import InvalidTransition

from workflows.models import History
from workflows.models.identity import all_rows
from workflows.store.transaction import Transaction


def newest(history: QuerySet[History]) -> int:
    """What a page keeps, to be given back as `seen`."""
    return int(history.aggregate(id=Max("id"))["id"] or 0)


def refuse(history: QuerySet[History], name: str, seen: int) -> None:
    """Call it with the record locked."""
    if history.filter(transition=name, pk__gt=seen).exists():
        raise InvalidTransition(f"{name!r} has been run on it since the page was opened.")


def once(record: Any, name: str, seen: int, run: Callable[..., Any], /, **arguments: Any) -> None:
    db = record.workflow.db
    with Transaction(db):
        row = all_rows(type(record), db).filter(pk=record.pk)
        list(row.select_for_update(no_key=True).order_by().values_list("pk"))
        refuse(record.workflow.history, name, seen)
        run(**arguments)
