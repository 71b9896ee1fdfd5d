"""How a check words what it has found."""

from collections.abc import Iterable
from difflib import get_close_matches

from django.core.checks import ERROR, WARNING, CheckMessage

from workflows.definition.graph import Graph


def problem(code: str, subject: object, message: str, hint: str) -> CheckMessage:
    """A code is E or W and a number. `subject` is a graph or the name of a setting."""
    about = subject.model if isinstance(subject, Graph) else subject
    return CheckMessage(
        WARNING if code[0] == "W" else ERROR, message, hint, about, f"workflows.{code}"
    )


def suggest(name: object, choices: Iterable[str], otherwise: str) -> str:
    """The nearest of `choices` as a question, or else `otherwise`."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else otherwise


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))
