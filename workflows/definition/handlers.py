"""What a handler is given, and what it may return."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workflows.errors import ErrorInfo


@dataclass(frozen=True)
class Context:
    """A handler's `ctx`."""

    attempt: int
    idempotency_key: str
    # How many times this visit has returned `Again()`; in an `Every`, the beats so far.
    polls: int = 0
    # Only in a step that was reached through `on_error`.
    error: ErrorInfo | None = None
    # Only in a compensation: the undone step's key, and the fields it set, or None if unknown.
    original_key: str | None = None
    result: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Goto:
    """Commit, and go to a state that the step lists in `goto=`."""

    state: str


@dataclass(frozen=True)
class Again:
    """Commit, and run again as the step's `poll=` says."""


@dataclass(frozen=True)
class Fail:
    """Commit, and go to `failed`."""

    reason: str
    retry_to: str | None = None


Directive = Goto | Again | Fail | None
Handler = Callable[[Any, Context], Directive | Awaitable[Directive]]
