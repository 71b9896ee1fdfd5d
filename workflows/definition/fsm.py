"""Gives each of a graph's moves a real django-fsm transition on the model."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import django_fsm
from django.contrib.auth import get_permission_codename

from workflows.definition import routing
from workflows.definition.compiler import INHERITED, is_collection, written_as
from workflows.definition.declarations import Transition
from workflows.definition.decorators import entry_point
from workflows.definition.graph import ABANDONED, FAILED, Graph, Via

_AUTOMATIC = (Via.NEXT, Via.GOTO, Via.POLL, Via.ON_ERROR, Via.TIMEOUT)


def permission_name(model: Any, action: str) -> str:
    return f"{model._meta.app_label}.{get_permission_codename(action, model._meta)}"


def move_name(source: str, target: str) -> str:
    """The attribute of the transition by which the engine moves a record."""
    return f"_move {source} to {target}"


def install(graph: Graph) -> Mapping[str, Callable[..., Any]]:
    """Returns, by name, the bare transitions: they change the state in memory and no more."""
    model = graph.model
    bare = {name: _manual(graph, name, declared) for name, declared in graph.transitions.items()}
    bare["retry"] = _built_in(
        graph,
        "retry",
        django_fsm.RETURN_VALUE(*graph.states),
        lambda record: record.workflow.retriable,
    )
    bare["abandon"] = _built_in(
        graph, "abandon", ABANDONED, lambda record: not graph.is_end(record.workflow.state)
    )
    model._workflow_replaced = {name: vars(model).get(name, INHERITED) for name in bare}
    for name, method in bare.items():
        setattr(model, name, _public(model, name, method))
    for source, target in _automatic_moves(graph):
        name = move_name(source, target)
        bare[name] = _transition(
            graph, source, lambda record: None, [source], target, permission=_nobody
        )
        bare[name].__wrapped__.__qualname__ += f" to {target}"
        setattr(model, name, bare[name])
    return bare


def _automatic_moves(graph: Graph) -> Iterable[tuple[str, str]]:
    moves = [(edge.source, edge.target) for edge in graph.edges if edge.via in _AUTOMATIC]
    moves += [(name, FAILED) for name, tasks in graph.on_entry.items() if tasks]
    return dict.fromkeys(moves)


def _nobody(record: Any, user: Any) -> bool:
    return False


def _manual(graph: Graph, name: str, declared: Transition) -> Any:
    routes = declared.routes
    target: Any = routes[0].to if routes else None
    if routes and routes[0].when is not None:
        target = django_fsm.GET_STATE(
            lambda record, *args, **kwargs: routing.choose(routes, record, name, declared.method),
            states=[route.to for route in routes],
        )
    permission = declared.permission or permission_name(graph.model, "change")
    return _transition(
        graph,
        name,
        declared.method,
        list(dict.fromkeys(declared.sources)),
        target,
        conditions=list(declared.conditions) if is_collection(declared.conditions) else [],
        permission=permission if declared.manual else _nobody,
        custom=dict(declared.custom),
    )


def _built_in(graph: Graph, name: str, target: Any, condition: Callable[[Any], bool]) -> Any:
    return _transition(
        graph,
        name,
        lambda record, target=None: target,
        ["*"],
        target,
        conditions=[condition],
        permission=permission_name(graph.model, name),
    )


def _transition(
    graph: Graph,
    name: str,
    body: Callable[..., Any],
    sources: list[str],
    target: Any,
    **options: Any,
) -> Any:
    # A function of its own for each model: django-fsm writes on the one that it is given.
    def method(record: Any, /, *args: Any, **kwargs: Any) -> Any:
        return body(record, *args, **kwargs)

    method.__name__ = name
    method.__qualname__ = f"{graph.model.__qualname__}.{name}"
    method.__dict__.update(_workflow_generated=True, alters_data=True)
    return django_fsm.transition(graph.state_field, sources, target, **options)(method)


def _public(model: Any, name: str, bare: Any) -> Any:
    """What the model has under `name`, in a copy that django-fsm knows as that transition."""
    written = written_as(model, name)
    if declared := getattr(written, "_workflow_transition", None):
        public = entry_point(declared)
    else:

        @wraps(written)
        def public(record: Any, /, *args: Any, **kwargs: Any) -> Any:
            return written(record, *args, **kwargs)

    public.__dict__.update(bare.__dict__, __wrapped__=written)
    return public
