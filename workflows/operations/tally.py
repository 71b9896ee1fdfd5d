"""The result of a bulk action."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied
from django_fsm import TransitionNotAllowed

from workflows.errors import capture
from workflows.exceptions import StaleRecord

logger = logging.getLogger("workflows")
EXAMPLES = 5


@dataclass
class Tally:
    done: int = 0
    skipped: int = 0
    # For each reason, how many were skipped, and the first few of them as (label, key).
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[Sequence[str]]] = field(default_factory=dict)

    def pass_over(self, why: str, label: str, key: str) -> None:
        self.add(Tally(0, 1, Counter([why]), {why: [(label, key)]}))

    def add(self, other: "Tally") -> None:
        self.done += other.done
        self.skipped += other.skipped
        self.reasons.update(other.reasons)
        for why, records in other.examples.items():
            self.examples[why] = [*self.examples.get(why, ()), *records][:EXAMPLES]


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
