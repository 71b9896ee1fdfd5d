"""The `WORKFLOWS` setting."""

from collections.abc import Iterator, Mapping

from django.conf import settings
from django.core.checks import CheckMessage
from django.utils.module_loading import import_string

from workflows.checks.numbers import COUNT, PERIOD, Rule
from workflows.checks.reporting import listed, problem, suggest
from workflows.conf import NAMES

BROKER = "workflows.broker.Broker"


def imported(path: object) -> object:
    """What a dotted path names, or None."""
    try:
        return import_string(path) if isinstance(path, str) else None
    except ImportError:
        return None


_RULES = {
    "LEASE": PERIOD,
    "TIME_LIMIT": PERIOD,
    "MAX_CRASHES": Rule(lambda n: type(n) is int and n >= 0, "a whole number, 0 or more"),
    "CONNECTOR_THREADS": COUNT,
    "DATABASES": Rule(
        lambda value: isinstance(value, list | tuple) and all(isinstance(v, str) for v in value),
        "a list of database aliases",
    ),
    "MASK": Rule(
        lambda path: path is None or callable(imported(path)),
        "the dotted path of a function that can be imported",
    ),
    "BROKER": Rule(
        lambda path: path is None or (path != BROKER and isinstance(imported(path), type)),
        "the dotted path of your own django-q2 broker class, which must be importable",
    ),
}


def check_settings() -> Iterator[CheckMessage]:
    given = getattr(settings, "WORKFLOWS", {})
    if not isinstance(given, Mapping):
        hint = "Write WORKFLOWS = {'LEASE': 15}, or leave it out."
        yield problem("E701", "WORKFLOWS", "The setting is not a dictionary.", hint)
        return
    for name, value in given.items():
        if name not in NAMES:
            hint = suggest(name, NAMES, f"Remove it. The keys are {listed(NAMES)}.")
            yield problem("E701", "WORKFLOWS", f"There is no key {name!r}.", hint)
        elif name in _RULES and not _RULES[name].holds(value):
            message = f"{name!r}: {value!r} makes no sense."
            yield problem("E702", "WORKFLOWS", message, f"It takes {_RULES[name].wanted}.")
