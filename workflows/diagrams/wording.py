"""Short phrases for what a declaration says."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from django.utils.translation import gettext as _

from workflows.definition.declarations import Condition, Every, Step, Timeout
from workflows.definition.graph import Edge, Graph, Kind, Via
from workflows.durations import Duration, seconds

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def span(duration: Duration) -> str:
    length = seconds(duration)
    for size, unit in _UNITS:
        if length >= size and length % size == 0:
            return f"{length / size:g} {unit}"
    return f"{length:g} s"


def condition(when: Condition) -> str:
    """A function's name, or a lambda's body."""
    name = str(getattr(when, "__name__", type(when).__name__))
    if name == "<lambda>" and inspect.isfunction(when):
        return _body(when.__code__.co_filename, when.__code__) or _("a condition holds")
    return name


@lru_cache(maxsize=1024)
def _body(filename: str, code: CodeType) -> str:
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:
        return ""  # The file has been edited since it was imported.
    # Several lambdas may share a line. Ours is the one whose body holds its instructions.
    starts = [(line, column) for line, _end, column, end in code.co_positions() if end]
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            body = node.body
            if (body.lineno, body.col_offset) in starts:
                return ast.unparse(body)
    return ""


def deadline(timer: Timeout) -> str:
    if timer.after is None:
        return _("at {field}").format(field=timer.at)
    return _("after {duration}").format(duration=span(timer.after))


def edge_labels(graph: Graph, edge: Edge) -> list[str]:
    state = graph.states[edge.source]
    guard = _("if {condition}").format(condition=condition(edge.when)) if edge.when else ""
    match edge.via:
        case Via.NEXT if not guard and isinstance(state, Step) and len(state.next) > 1:
            return [_("otherwise")]
        case Via.GOTO:
            return ["Goto"]
        case Via.POLL if isinstance(state, Step) and state.poll:
            return [_("after {limit} polls").format(limit=state.poll.limit)]
        case Via.ON_ERROR:
            return [_("on error")]
        case Via.RETRY:
            return [_("retry")]
        case Via.TIMEOUT:
            timeouts = (timer for timer in state.timers if isinstance(timer, Timeout))
            return [deadline(timer) for timer in timeouts if timer.to == edge.target]
    return [label] if (label := f"{edge.name} {guard}".strip()) else []


def notes(graph: Graph, name: str) -> Iterator[str]:
    """What happens in a state without moving the record."""
    state = graph.states[name]
    if isinstance(state, Step):
        yield from _step_notes(state)
    for timer in state.timers:
        if isinstance(timer, Every):
            every = _("every {duration}").format(duration=span(timer.interval))
            yield f"{every}: {timer.action}"
        elif timer.action:
            yield f"{deadline(timer)}: {timer.action}"
    if undo := graph.task(name, Kind.UNDO):
        yield _("undone by {method}").format(method=undo.name)
    for call, declared in graph.transitions.items():
        if not declared.routes and declared.leaves(name):
            yield _("stays on {transition}").format(transition=call)


def _step_notes(step: Step) -> Iterator[str]:
    if step.retry and step.retry.max_attempts is None:
        yield _("retries for ever")
    elif step.retry and step.retry.max_attempts != 1:
        yield _("{count} attempts").format(count=step.retry.max_attempts)
    if step.poll:
        yield _("polls every {duration}").format(duration=span(step.poll.every))
    if step.time_limit is not None:
        yield _("time limit {duration}").format(duration=span(step.time_limit))
    if step.concurrency:
        yield _("{count} at a time").format(count=step.concurrency)
    if step.rate:
        yield _("{count} per {duration}").format(
            count=step.rate.count, duration=span(step.rate.per)
        )
    if step.priority:
        yield _("priority {number}").format(number=step.priority)
