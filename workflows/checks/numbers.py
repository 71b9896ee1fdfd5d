"""Durations, counts and retry policies."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from django.core.checks import CheckMessage

from workflows.checks.reporting import problem
from workflows.definition.declarations import Every, Poll, Step, Timeout
from workflows.definition.graph import Graph
from workflows.durations import is_duration, seconds
from workflows.policy import Rate, Retry


class Rule(NamedTuple):
    holds: Callable[[Any], object]
    wanted: str


def _optional(rule: Rule) -> Rule:
    return Rule(lambda value: value is None or rule.holds(value), rule.wanted)


def _is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _at_least(least: float) -> Rule:
    return Rule(
        lambda value: (_is_whole(value) or isinstance(value, float)) and least <= value < math.inf,
        f"a number, {least} or more",
    )


def _are_exceptions(value: object) -> bool:
    classes = value if isinstance(value, tuple) else (value,)
    return all(isinstance(one, type) and issubclass(one, BaseException) for one in classes)


def _instance(kind: type, example: str) -> Rule:
    return _optional(Rule(lambda value: isinstance(value, kind), example))


COUNT = Rule(lambda value: _is_whole(value) and value >= 1, "a whole number, 1 or more")
PERIOD = Rule(lambda value: is_duration(value) and seconds(value), "seconds or a timedelta, over 0")
_DURATION = Rule(is_duration, "seconds or a timedelta, 0 or more")
_RUNS = {"retry": _instance(Retry, "Retry(max_attempts=3)"), "time_limit": _optional(PERIOD)}

_RULES: Mapping[type, Mapping[str, Rule]] = {
    Step: {
        **_RUNS,
        "poll": _instance(Poll, "Poll(every, limit, then)"),
        "rate": _instance(Rate, "Rate(count, per)"),
        "priority": Rule(_is_whole, "a whole number"),
        "concurrency": _optional(COUNT),
    },
    Retry: {
        "max_attempts": _optional(Rule(COUNT.holds, f"{COUNT.wanted}, or None for no limit")),
        "initial_interval": _DURATION,
        "backoff_coefficient": _at_least(1),
        "maximum_interval": _optional(_DURATION),
        "jitter": _at_least(0),
        "give_up_on": Rule(_are_exceptions, "an exception class, or a tuple of them"),
    },
    Poll: {
        "every": _DURATION,
        "limit": COUNT,
        "then": Rule(lambda value: value and isinstance(value, str), "the name of a state"),
    },
    Rate: {"count": COUNT, "per": PERIOD, "name": _instance(str, "a string")},
    Timeout: {**_RUNS, "after": _optional(_DURATION)},
    Every: {
        **_RUNS,
        "interval": PERIOD,
        "until": _optional(
            Rule(
                lambda value: callable(value) or is_duration(value),
                "seconds, a timedelta, or a function of the record",
            )
        ),
    },
}


def check_numbers(graph: Graph) -> Iterator[CheckMessage]:
    for name, state in graph.states.items():
        timers = state.timers if isinstance(state.timers, list | tuple) else ()
        for declared in (state, *timers):
            for option, rule in _nonsense(declared):
                message = f"In {name!r}, {option} makes no sense."
                yield problem("E501", graph, message, f"It takes {rule.wanted}.")
        if state.retry is not None and not isinstance(state, Step):
            yield problem(
                "E502",
                graph,
                f"{name!r} has retry=, but a {type(state).__name__}() runs no handler to retry.",
                "Put retry= on a @step, a @connector, or a timer that has an action.",
            )
    for name, transition in graph.transitions.items():
        if transition.retry is not None:
            yield problem(
                "E502",
                graph,
                f"The transition {name!r} has retry=, but its errors go to its caller.",
                "Move the work to a @step or @connector with retry=, and make that the target.",
            )


def _nonsense(declared: object) -> Iterator[tuple[str, Rule]]:
    for kind, rules in _RULES.items():
        for option, rule in rules.items() if isinstance(declared, kind) else ():
            value = getattr(declared, option)
            if rule.holds(value):
                yield from _nonsense(value)
            else:
                written = f"{option}={value!r}"
                yield written if kind is Step else f"{kind.__name__}({written})", rule


def check_shared_rates(graphs: Iterable[Graph]) -> Iterator[CheckMessage]:
    first: dict[str, tuple[str, int, float]] = {}
    for graph in graphs:
        for name, state in graph.states.items():
            rate = getattr(state, "rate", None)
            if not isinstance(rate, Rate) or not rate.name or any(_nonsense(rate)):
                continue
            own = (f"{graph.model._meta.label}.{name}", rate.count, seconds(rate.per))
            other = first.setdefault(rate.name, own)
            if other[1:] != own[1:]:
                yield problem(
                    "E503",
                    graph,
                    f"In {name!r}, the rate {rate.name!r} is {own[1]} per {own[2]:g} s, but in "
                    f"{other[0]} it is {other[1]} per {other[2]:g} s.",
                    "Define that Rate once and use it in both steps, or give each its own name.",
                )
