"""Chooses among routes, and explains a condition that fails."""

import inspect
from collections.abc import Sequence
from typing import Any

from workflows.definition.declarations import Condition, Route
from workflows.exceptions import NoMatchingRoute


class ConditionError(Exception):
    """A route's condition raised. The original error is its cause."""


def choose(routes: Sequence[Route], record: Any, name: str, method: Any) -> str:
    """The target of the first route that holds. `name` and `method` are for the message."""
    for route in routes:
        try:
            if route.when is None or route.when(record):
                return route.to
        except Exception as error:
            raise ConditionError(
                f"{record._meta.label}.{name}: the condition for {route.to!r}, "
                f"{describe(route.when)}, raised {type(error).__name__}: {error}"
            ) from error
    tried = "; ".join(f"{route.to!r} when {describe(route.when)}" for route in routes)
    raise NoMatchingRoute(
        f"{record._meta.label} {record.pk}: no route from {name!r} matches after "
        f"{method.__qualname__}. Tried: {tried or 'nothing, as it has no next='}."
    )


def describe(condition: Condition | None) -> str:
    """A condition's source, on one line."""
    try:
        source = " ".join(inspect.getsource(condition).split())  # type: ignore[arg-type]
    except (OSError, TypeError):
        return str(getattr(condition, "__qualname__", condition))
    return f"`{source[:300].rstrip(',')}`"
