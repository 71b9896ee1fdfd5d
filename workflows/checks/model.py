"""The model around the graph: its key, its columns, its managers and its proxies."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage
from django.db import models
from django_fsm import FSMFieldMixin

from workflows.checks.reporting import listed, problem, suggest
from workflows.definition.graph import Graph
from workflows.models.queryset import WorkflowQuerySet

# Python and the database spell these differently as text, or they have no one column.
_UNFIT_KEYS = (
    models.BinaryField,
    models.BooleanField,
    models.CompositePrimaryKey,
    models.DateTimeField,
    models.DecimalField,
    models.DurationField,
    models.FloatField,
    models.GenericIPAddressField,
    models.JSONField,
    models.TimeField,
)


def check_model(graph: Graph) -> Iterator[CheckMessage]:
    yield from _key(graph)
    yield from _columns(graph)
    for manager in graph.model._meta.managers:
        if not issubclass(_queryset_class(manager), WorkflowQuerySet):
            yield problem(
                "E605",
                graph,
                f"The manager {manager.name!r} does not use WorkflowQuerySet, so its "
                f"bulk_create() would start no run and its update() could strand one.",
                "Base the manager on workflows.models.WorkflowManager, or its queryset on "
                "workflows.models.WorkflowQuerySet.",
            )


def _queryset_class(manager: Any) -> type:
    try:
        return type(manager.get_queryset())
    except Exception:
        # It may need a request or a tenant, which a check does not have.
        return manager._queryset_class  # type: ignore[no-any-return]


def _key(graph: Graph) -> Iterator[CheckMessage]:
    key = graph.model._meta.pk
    while key.is_relation and not isinstance(key.related_model, str):
        key = key.target_field
    if isinstance(key, _UNFIT_KEYS):
        yield problem(
            "E601",
            graph,
            f"A workflow's primary key cannot be a {type(key).__name__}.",
            "Give it an integer, UUID or text key, and keep the present one as a UniqueConstraint.",
        )


def _columns(graph: Graph) -> Iterator[CheckMessage]:
    fields = {field.name: field for field in graph.model._meta.concrete_fields}
    for name, kind in (
        ("state_version", models.IntegerField),
        ("state_entered_at", models.DateTimeField),
    ):
        if not isinstance(fields.get(name), kind):
            message = f"The engine needs its own field {name!r}, which has been replaced."
            yield problem("E602", graph, message, "Give yours another name.")
    fit = [name for name, field in fields.items() if _holds_states(field)]
    if graph.state_field in fit:
        yield from _state_field(graph, fields[graph.state_field])
        return
    if graph.state_field in fields:
        hint = (
            "Make it a django_fsm.FSMField. If it is not the workflow's state, add an FSMField "
            "under another name and set state_field to that."
        )
    else:
        hint = suggest(graph.state_field, fit, "Name a django_fsm.FSMField of this model.")
    message = f"state_field={graph.state_field!r} does not name an FSMField that holds text."
    yield problem("E602", graph, message, hint)


def _holds_states(field: object) -> bool:
    return isinstance(field, FSMFieldMixin) and isinstance(
        field, models.CharField | models.TextField
    )


def _state_field(graph: Graph, field: Any) -> Iterator[CheckMessage]:
    longest = max(graph.states, key=len)
    if isinstance(field.max_length, int) and len(longest) > field.max_length:
        yield problem(
            "E603",
            graph,
            f"The state {longest!r} does not fit the {field.max_length} characters of "
            f"{field.name!r}.",
            f"Give the field max_length={len(longest)} or more, or the state a shorter name.",
        )
    if isinstance(field.default, str) and field.default not in ("", *graph.states):
        hint = suggest(field.default, graph.states, f"Write default={graph.initial!r}.")
        message = f"The default of {field.name!r}, {field.default!r}, is not a state."
        yield problem("E604", graph, message, hint)
    if not _is_indexed(field):
        message = f"{field.name!r} has no index, so finding the records in a state reads them all."
        yield problem("W608", graph, message, "Give it db_index=True.")
    choices = {str(value) for value, _label in field.flatchoices}
    if choices and (missing := [name for name in graph.states if name not in choices]):
        message = f"The choices of {field.name!r} lack {listed(missing)}."
        hint = "Add them, or full_clean() will refuse a record in such a state."
        yield problem("W606", graph, message, hint)


def _is_indexed(field: Any) -> bool:
    meta = field.model._meta
    leading = [index.fields[0].lstrip("-") for index in meta.indexes if index.fields]
    return bool(field.db_index or field.name in leading)


def check_proxy(graph: Graph, parent: Graph) -> Iterator[CheckMessage]:
    own, theirs = _behaviour(graph), _behaviour(parent)
    if changed := sorted({name for name, _what in own ^ theirs}):
        yield problem(
            "E607",
            graph,
            f"This proxy changes {listed(changed)}, but workers load its records as "
            f"{parent.model._meta.label} and would run that model's code.",
            "Make the change on that model, or inherit from it without proxy = True.",
        )


def _behaviour(graph: Graph) -> set[tuple[str, object]]:
    written = {(name, getattr(state, "handler", state)) for _, name, state in graph.declared}
    handlers = {(task.name, id(task.handler)) for task in graph.tasks.values() if task.handler}
    return {*written, *handlers, ("state_field", graph.state_field)}
