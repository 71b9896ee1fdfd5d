"""The shape of each timer."""

import inspect
from collections.abc import Iterator

from django.core.checks import CheckMessage
from django.db.models import DateTimeField

from workflows.checks.reporting import problem, suggest
from workflows.definition.compiler import members_of
from workflows.definition.declarations import Timeout, Timer
from workflows.definition.graph import Graph
from workflows.models.workflow import Workflow


def check_timers(graph: Graph) -> Iterator[CheckMessage]:
    for name, state in graph.states.items():
        timers = state.timers
        if not isinstance(timers, list | tuple) or not all(isinstance(t, Timer) for t in timers):
            message = f"In {name!r}, timers= is not a list of Timeout and Every."
            yield problem("E301", graph, message, "Write timers=[Timeout(after=..., to=...)].")
        elif timers and graph.is_end(name):
            hint = "Make it a Wait() whose Timeout(to=) leads to an end."
            yield problem("E302", graph, f"The end {name!r} cannot have timers.", hint)
        else:
            for timer in timers:
                if isinstance(timer, Timeout):
                    yield from _timeout(graph, name, timer)
                if timer.action or not isinstance(timer, Timeout):
                    yield from _action(graph, name, timer.action)


def _timeout(graph: Graph, name: str, timer: Timeout) -> Iterator[CheckMessage]:
    if (timer.after is None) == (not timer.at):
        has = "both after= and at=" if timer.at else "neither after= nor at="
        hint = "Give it one: after= a duration, or at= the name of a DateTimeField."
        yield problem("E303", graph, f"In {name!r}, a Timeout has {has}.", hint)
    if bool(timer.to) == bool(timer.action):
        has = "both to= and action=" if timer.to else "neither to= nor action="
        hint = "Give it one: to= a state, or action= the name of a method. For both, use a step."
        yield problem("E303", graph, f"In {name!r}, a Timeout has {has}.", hint)
    elif timer.to and (timer.retry or timer.connector or timer.time_limit is not None):
        yield problem(
            "E304",
            graph,
            f"In {name!r}, Timeout(to={timer.to!r}) runs no code, so it takes no retry=, "
            f"connector= or time_limit=.",
            "Remove the option, or put it on the step that the timeout leads to.",
        )
    fields = [f.name for f in graph.model._meta.concrete_fields if isinstance(f, DateTimeField)]
    if timer.at and timer.at not in fields:
        hint = suggest(timer.at, fields, "Give the name of a DateTimeField of this model.")
        message = f"In {name!r}, Timeout(at={timer.at!r}) does not name a DateTimeField."
        yield problem("E305", graph, message, hint)


def _action(graph: Graph, name: str, action: object) -> Iterator[CheckMessage]:
    methods = [
        attribute
        for attribute, member in members_of(graph.model).items()
        if inspect.isfunction(member)
        and not hasattr(member, "_django_fsm")
        and attribute not in graph.transitions
        and member is not getattr(Workflow, attribute, None)
    ]
    if action in methods:
        return
    if isinstance(action, str) and (action in graph.states or action in graph.transitions):
        hint = "An action is a plain method. To move the record, write Timeout(to='state')."
    elif callable(action):
        action = getattr(action, "__name__", action)
        hint = f"Give the method's name, in quotes: action={action!r}."
    else:
        hint = suggest(action, methods, f"Define it: def {action}(self, ctx).")
    message = f"In {name!r}, action={action!r} does not name a plain method."
    yield problem("E306", graph, message, hint)
