"""The ways between states."""

import inspect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from types import CodeType

from django.core.checks import CheckMessage

from workflows.checks.reporting import problem, suggest
from workflows.definition.compiler import is_collection, members_of
from workflows.definition.declarations import Review, Route, Step
from workflows.definition.graph import ABANDONED, FAILED, Graph, Via

_OPTIONS = {
    Via.POLL: "Poll(then={!r})",
    Via.TIMEOUT: "Timeout(to={!r})",
    Via.TRANSITION: "target={!r}",
    Via.PLAIN: "target={!r}",
}


def check_targets(graph: Graph) -> Iterator[CheckMessage]:
    for name, step in _steps(graph):
        if not is_collection(step.goto):
            example = step.goto if isinstance(step.goto, str) else "state"
            message = f"In {name!r}, goto={step.goto!r} is not a list of states."
            yield problem("E202", graph, message, f"Write goto=[{example!r}].")
        elif not (step.next or step.goto or step.poll):
            hint = "Give it next=. If it always returns Fail(...), write next='failed'."
            yield problem("E203", graph, f"The step {name!r} has no way on.", hint)
    for where, option, target in dict.fromkeys(_references(graph)):
        if target not in graph.states:
            renamed = [name for attribute, name, _ in graph.declared if attribute == target]
            hint = suggest(
                renamed[0] if renamed else target,
                graph.states,
                f"Declare it, or give the name of one of: {', '.join(graph.states)}.",
            )
            message = f"In {where!r}, {option.format(target)} is not a state."
            yield problem("E201", graph, message, hint)


def _references(graph: Graph) -> Iterator[tuple[str, str, str]]:
    for edge in graph.edges:
        option = _OPTIONS.get(edge.via, f"{edge.via}={{!r}}")
        yield edge.name or edge.source, option, edge.target
        yield edge.name, "source={!r}", edge.source
    for name, declared in graph.transitions.items():
        named = (source for source in declared.sources if source not in ("*", "+"))
        yield from ((name, "source={!r}", source) for source in named)
        yield from ((name, "target={!r}", route.to) for route in declared.routes)


def _steps(graph: Graph) -> Iterator[tuple[str, Step]]:
    return ((name, state) for name, state in graph.states.items() if isinstance(state, Step))


def check_routes(graph: Graph) -> Iterator[CheckMessage]:
    for name, declared in graph.transitions.items():
        yield from _shadowed(graph, name, declared.routes)
    timed = {edge.source for edge in graph.edges if edge.via is Via.TIMEOUT}
    for name, step in _steps(graph):
        yield from _shadowed(graph, name, step.next)
        conditional = step.next and all(route.when is not None for route in step.next)
        if conditional and not step.on_error and name not in timed:
            yield problem(
                "E205",
                graph,
                f"In {name!r}, every route has a condition, so a record that meets none is stuck.",
                "End next= with a bare state name, or give the step on_error= or a Timeout(to=).",
            )


def _shadowed(graph: Graph, name: str, routes: Sequence[Route]) -> Iterator[CheckMessage]:
    for route, following in pairwise(routes):
        if route.when is None:
            yield problem(
                "E204",
                graph,
                f"In {name!r}, the route to {following.to!r} is never tried, as the one to "
                f"{route.to!r} before it has no condition.",
                f"Put {route.to!r} last, or write Route({route.to!r}, when=...).",
            )
            return


def check_paths(graph: Graph) -> Iterator[CheckMessage]:
    """Every edge must lead to a state."""
    yield from _unreachable(graph)
    yield from _endless(graph)
    yield from _error_cycles(graph)
    yield from _reviews(graph)


def _unreachable(graph: Graph) -> Iterator[CheckMessage]:
    reached = graph.reachable([graph.initial, FAILED, ABANDONED, *_retry_targets(graph)])
    for name in graph.states:
        if name not in reached:
            yield problem(
                "W206",
                graph,
                f"Nothing leads from {graph.initial!r} to the state {name!r}.",
                "Name it in a next=, target=, on_error= or Timeout(to=), or remove it once no "
                "record is in it. If only Fail(retry_to=) leads there, list it in that step's "
                "goto=[...].",
            )


def _retry_targets(graph: Graph) -> set[str]:
    """The states that are spelt out in a method which mentions `Fail`."""
    handlers = [task.handler for task in graph.tasks.values()]
    methods = [
        one for one in (*handlers, *members_of(graph.model).values()) if inspect.isfunction(one)
    ]
    codes = (getattr(inspect.unwrap(method), "__code__", None) for method in methods)
    failing = (code for code in codes if code and "Fail" in (*code.co_names, *code.co_freevars))
    return {text for code in failing for text in _constants(code)} & graph.states.keys()


def _constants(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _constants(constant)
        elif isinstance(constant, str):
            yield constant


def _endless(graph: Graph) -> Iterator[CheckMessage]:
    # From such a review a retry goes back to wherever the failure was.
    returns = {name for name, state in graph.states.items() if _lacks_retry_to(state)} | {FAILED}
    handing_over = {e.source for e in graph.edges if e.target in returns and e.via != Via.ON_ERROR}
    exits = {*filter(graph.is_end, graph.states), *handing_over}
    for name in graph.states:
        if name not in returns and not graph.reachable([name]) & exits:
            yield problem(
                "E207",
                graph,
                f"No way leads from {name!r} to an end.",
                "Declare an End() and lead to it with next=, a @transition or a Timeout(to=). "
                f"If records are meant to rest in {name!r}, make it an End().",
            )


def _lacks_retry_to(state: object) -> bool:
    return isinstance(state, Review) and not state.retry_to


def _error_cycles(graph: Graph) -> Iterator[CheckMessage]:
    on_error = {edge.source: edge.target for edge in graph.edges if edge.via is Via.ON_ERROR}
    for name in list(on_error):
        way = [name]
        while way[-1] in on_error and on_error[way[-1]] not in way:
            way.append(on_error[way[-1]])
        if on_error.get(way[-1]) == name:
            del on_error[name]
            yield problem(
                "E208",
                graph,
                f"on_error= goes round for ever: {' -> '.join([*way, name])}.",
                "Let one of these steps fail, or lead to a Review() or an End(). To repeat a "
                "step, give it retry=Retry(max_attempts=...).",
            )


def _reviews(graph: Graph) -> Iterator[CheckMessage]:
    healthy = graph.reachable([graph.initial], without=[Via.ON_ERROR])
    for name, state in graph.states.items():
        if name not in healthy or not _lacks_retry_to(state):
            continue
        edges = (edge for edge in graph.edges if edge.target == name and edge.via != Via.ON_ERROR)
        sources = [edge.source for edge in edges if edge.source in healthy]
        # A step that goes to `failed` has failed, and is where a retry goes.
        if name == FAILED and all(isinstance(graph.states[one], Step) for one in sources):
            continue
        how = f"from {sources[0]!r}" if sources else "as the initial state"
        yield problem(
            "E209",
            graph,
            f"The review {name!r} can be reached {how} with no failure, so there is no failed "
            f"step for a retry to go to.",
            f"Write {name} = Review(retry_to='...'), or make it a Wait().",
        )
