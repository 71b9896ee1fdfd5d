"""Runs a user's `@transition` on a held record, for a caller or for an event."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from django_fsm.exceptions import InvalidTransition, TransitionConditionsUnmet

from workflows.definition.routing import describe
from workflows.engine import compensation, events, history, visits
from workflows.engine.history import Entry
from workflows.engine.hold import Hold


def refusal(hold: Hold, name: str) -> Any:
    """The `TransitionNotAllowed` that says why the transition cannot run now, or None."""
    declared, state = hold.graph.transitions[name], hold.state
    about = {"object": hold.record, "method": hold.record._workflow_moves[name]}
    targets = " or ".join(repr(route.to) for route in declared.routes)
    cannot = f"{name!r} cannot take it to {targets}" if targets else f"{name!r} cannot run"
    if not declared.leaves(state):
        others = [other for other, one in hold.graph.transitions.items() if one.leaves(state)]
        ways = ", ".join(others) or "no transitions"
        message = f"{hold} is in {state!r}, so {cannot}. From {state!r}: {ways}."
        return InvalidTransition(message, **about)
    if targets and compensation.is_under_way(hold):
        message = f"{hold} is in {state!r} with steps still to be undone, so {cannot} yet."
        return InvalidTransition(message, **about)
    for condition in declared.conditions:
        if not condition(hold.record):
            message = f"{hold} is in {state!r}, but {cannot}: {describe(condition)} does not hold."
            return TransitionConditionsUnmet(message, failed_condition=condition, **about)
    return None


def run(hold: Hold, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Runs the transition that `entry` names. It must have met with no `refusal`."""
    name, record, source = entry.transition, hold.record, hold.state
    declared = hold.graph.transitions[name]
    arguments = {**extras(declared.method, entry.actor, entry.reason), **kwargs}
    for given in by_position(declared.method, args).keys() - kwargs.keys():
        arguments.pop(given, None)
    record._workflow_running = name
    try:
        result = record._workflow_moves[name](record, *args, **arguments)
    finally:
        record._workflow_running = None
    if record.pk is None:
        return result  # It deleted its own record, and with that its run.
    if declared.routes:
        visits.store_move(hold, source)
        visits.arrive(hold, source, entry)
    else:
        record.save(using=hold.db)
        history.note(hold, entry)
        hold.finish_job()
        if hold.has_events:
            events.wake(hold)
    return result


def extras(method: Callable[..., Any], by: Any, reason: str) -> dict[str, Any]:
    """`by` and `reason`, for a method whose signature names them. Its own defaults stand."""
    parameters = signature(method).parameters
    return {
        name: value
        for name, value in (("by", by), ("reason", reason))
        if name in parameters and (value or parameters[name].default is inspect.Parameter.empty)
    }


def by_position(method: Callable[..., Any], args: Sequence[Any]) -> dict[str, Any]:
    """The arguments that were given by position, under the method's names for them."""
    return signature(method).bind_partial(None, *args).arguments if args else {}


signature = cache(inspect.signature)
