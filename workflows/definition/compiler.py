"""Reads a model's declarations into its graph, once, when the class is created."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from workflows.definition.declarations import End, Review, State, Step, Timeout, Timer, Transition
from workflows.definition.graph import ABANDONED, FAILED, Edge, Graph, Kind, Task, Via, lane_name
from workflows.policy import Retry

# In `_workflow_replaced`, where the class had nothing of its own under the name.
INHERITED = object()


def compile_graph(model: Any) -> Graph:
    members = members_of(model)
    declared = tuple(
        (attribute, str(member.name or attribute), member)
        for attribute, member in members.items()
        if isinstance(member, State)
    )
    states = {name: state for _, name, state in declared}
    states.setdefault(FAILED, Review())
    states.setdefault(ABANDONED, End(success=False))
    marked = [name for _, name, state in declared if state.initial]
    transitions = {
        name: member._workflow_transition
        for name, member in members.items()
        if _is_transition(member)
    }
    label = model._meta.concrete_model._meta.label_lower
    return Graph(
        model=model,
        label=label,
        state_field=model.state_field,
        initial=marked[0] if marked else next(iter(states)),
        states=states,
        declared=declared,
        transitions=transitions,
        edges=(
            *(edge for name, state in states.items() for edge in _own_edges(name, state)),
            *_transition_edges(transitions, states),
            *_plain_edges(members, states, model.state_field),
        ),
        tasks={task.lane: task for task in _tasks(model, label, states, members)},
    )


def members_of(model: type) -> dict[str, Any]:
    """Attributes in the order written, bases first. An override keeps its base's place."""
    members: dict[str, Any] = {}
    for name, member in _definitions(model):
        inherited = members.get(name)
        # A plain method over a step or a transition changes its code, and it remains one.
        if not inspect.isfunction(member) or _is_transition(member):
            members[name] = member
        elif isinstance(inherited, Step):
            members[name] = replace(inherited, handler=member)
        elif not _is_transition(inherited):
            members[name] = member
    return members


def compensations_of(model: type) -> dict[str, str]:
    """For each compensation's attribute, the name of the handler that it undoes."""
    undoes: dict[str, str] = {}
    for name, member in _definitions(model):
        if not inspect.isfunction(member):
            undoes.pop(name, None)
        elif hasattr(member, "_workflow_undoes"):
            undoes[name] = member._workflow_undoes
    return undoes


def written_as(model: type, name: str) -> Any:
    return [member for attribute, member in _definitions(model) if attribute == name][-1]


def _definitions(model: type) -> Iterator[tuple[str, Any]]:
    """As written, without the copies that `fsm.install` has put in their place."""
    for base in reversed(model.__mro__):
        for name, member in vars(base).items():
            written = vars(base).get("_workflow_replaced", {}).get(name, member)
            if written is not INHERITED:
                yield name, written


def is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset)


def _is_transition(member: object) -> bool:
    return inspect.isfunction(member) and hasattr(member, "_workflow_transition")


def _timers(state: State) -> list[Timer]:
    given = state.timers if isinstance(state.timers, list | tuple) else ()
    return [timer for timer in given if isinstance(timer, Timer)]


def _own_edges(name: str, state: State) -> Iterator[Edge]:
    if isinstance(state, Step):
        yield from (Edge(name, route.to, Via.NEXT, when=route.when) for route in state.next)
        if is_collection(state.goto):
            yield from (Edge(name, str(target), Via.GOTO) for target in state.goto)
        if then := getattr(state.poll, "then", None):
            yield Edge(name, str(then), Via.POLL)
        if state.on_error:
            yield Edge(name, str(state.on_error), Via.ON_ERROR)
    if isinstance(state, Review) and state.retry_to:
        yield Edge(name, str(state.retry_to), Via.RETRY)
    for timer in _timers(state):
        if isinstance(timer, Timeout) and timer.to:
            yield Edge(name, str(timer.to), Via.TIMEOUT)


def _transition_edges(
    transitions: Mapping[str, Transition], states: Mapping[str, State]
) -> Iterator[Edge]:
    for name, declared in transitions.items():
        for source in filter(declared.leaves, states):
            for route in declared.routes:
                yield Edge(source, route.to, Via.TRANSITION, name, route.when)


def _plain_edges(
    members: Mapping[str, Any], states: Mapping[str, State], state_field: str
) -> Iterator[Edge]:
    for name, member in members.items():
        meta = getattr(member, "_django_fsm", None) if inspect.isfunction(member) else None
        if meta is None or hasattr(member, "_workflow_generated"):
            continue
        if getattr(meta.field, "name", meta.field) != state_field:
            continue
        for plain in meta.transitions.values():
            sources = list(states) if plain.source in ("*", "+") else [str(plain.source)]
            targets = [*getattr(plain.target, "allowed_states", [plain.target]), plain.on_error]
            for source in sources:
                yield from (Edge(source, str(to), Via.PLAIN, name) for to in targets if to)


def _tasks(
    model: type, label: str, states: Mapping[str, State], members: Mapping[str, Any]
) -> Iterator[Task]:
    undoing = {step: members[name] for name, step in compensations_of(model).items()}
    for name, state in states.items():
        if isinstance(state, Step):
            yield _step_task(label, name, state, Kind.STEP, state.handler)
            if undo := undoing.get(state.handler.__name__):
                yield _step_task(label, name, state, Kind.UNDO, undo)
        yield from _timer_tasks(label, name, _timers(state), members)
    for kind in (Kind.EVENT, Kind.EXPIRY, Kind.LATE):
        yield Task(lane=lane_name(label, "", kind), kind=kind, graph_label=label, name=kind)


def _step_task(label: str, name: str, step: Step, kind: Kind, handler: Any) -> Task:
    undo = kind is Kind.UNDO
    return Task(
        lane=lane_name(label, name, kind if undo else ""),
        kind=kind,
        graph_label=label,
        state=name,
        name=handler.__name__ if undo else name,
        handler=handler,
        connector=step.connector,
        retry=step.retry or Retry(),
        step=step,
    )


def _timer_tasks(
    label: str, state: str, timers: list[Timer], members: Mapping[str, Any]
) -> Iterator[Task]:
    # A lane is named for what the timer does, so reordering timers strands no stored job.
    seen: list[str] = []
    for timer in timers:
        part = f"do:{timer.action}" if timer.action else f"to:{getattr(timer, 'to', '')}"
        repeats = seen.count(part)
        seen.append(part)
        yield Task(
            lane=lane_name(label, state, f"{part}:{repeats + 1}" if repeats else part),
            kind=Kind.TIMER,
            graph_label=label,
            state=state,
            name=str(timer.action or "timeout"),
            handler=members.get(str(timer.action)),
            connector=bool(timer.action and timer.connector),
            retry=timer.retry or Retry(),
            timer=timer,
        )
