"""The code that a workflow names: handlers, compensations, transitions and conditions."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage
from django.forms import BaseForm

from workflows.checks.reporting import listed, problem
from workflows.definition.compiler import compensations_of, is_collection, written_as
from workflows.definition.declarations import Every, Step, Transition
from workflows.definition.graph import Graph, Kind, Task

_TO_AWAIT = {
    Kind.STEP: "Make it a @connector, or a plain def.",
    Kind.TIMER: "Give its timer connector=True, or make it a plain def.",
    Kind.UNDO: "Make it a plain def, or the step that it undoes a @connector.",
}


def check_handlers(graph: Graph) -> Iterator[CheckMessage]:
    for task in graph.tasks.values():
        # The timers' check reports an action that is no method.
        if task.step or (inspect.isfunction(task.handler) and task.name not in graph.transitions):
            yield from _handler(graph, task)
        if isinstance(task.timer, Every) and callable(task.timer.until):
            yield from _condition(graph, task.state, task.timer.until)
    for name, state in graph.states.items():
        for route in state.next if isinstance(state, Step) else ():
            yield from _condition(graph, name, route.when)
    for name, declared in graph.transitions.items():
        yield from _transition(graph, name, declared)
    undoing = defaultdict(list)
    for method, step in compensations_of(graph.model).items():
        undoing[step].append(method)
    for step, methods in undoing.items():
        if len(methods) > 1:
            message = f"The step {step!r} has more than one compensation: {listed(methods)}."
            hint = f"Keep one. In a subclass, override {methods[0]!r} under the same name."
            yield problem("E404", graph, message, hint)


def _accepts(function: Any, count: int) -> bool:
    try:
        # A decorator may supply arguments of its own, so only the outermost function counts.
        signature = inspect.signature(function, follow_wrapped=False)
        if _passes_all_on(signature):
            signature = inspect.signature(function)
            return bool(signature.bind_partial(*[None] * count))
        signature.bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        return True  # A built-in with no signature.
    return True


def _passes_all_on(signature: inspect.Signature) -> bool:
    return any(one.kind is one.VAR_POSITIONAL for one in signature.parameters.values())


def _handler(graph: Graph, task: Task) -> Iterator[CheckMessage]:
    name = getattr(task.handler, "__name__", task.name)
    where = f"In {task.state!r}, {name}()"
    if not _accepts(task.handler, 2):
        message = f"{where} cannot be called with the record and a context."
        yield problem("E401", graph, message, f"Write def {name}(self, ctx).")
    if inspect.isgeneratorfunction(task.handler) or inspect.isasyncgenfunction(task.handler):
        hint = "Remove the yield. To run again later, return Again() under poll=."
        yield problem("E401", graph, f"{where} is a generator, so its body would never run.", hint)
    if inspect.iscoroutinefunction(task.handler) and not task.connector:
        message = f"{where} is async, but runs in a transaction."
        yield problem("E402", graph, message, _TO_AWAIT[task.kind])


def _condition(graph: Graph, name: str, condition: object) -> Iterator[CheckMessage]:
    if condition is not None and (
        not _accepts(condition, 1) or inspect.iscoroutinefunction(condition)
    ):
        shown = getattr(condition, "__name__", repr(condition))
        message = f"In {name!r}, the condition {shown} is not a plain function of the record."
        yield problem("E403", graph, message, "Write one like lambda record: record.total > 100.")


def _transition(graph: Graph, name: str, declared: Transition) -> Iterator[CheckMessage]:
    if not hasattr(written_as(graph.model, name), "_workflow_transition"):
        yield problem(
            "W406",
            graph,
            f"A plain method overrides the transition {name!r}. An event, or a call on a copy of "
            f"a parent class, runs the transition without it.",
            "Repeat the @transition on the override, which may still call super().",
        )
    if inspect.iscoroutinefunction(declared.method):
        hint = "Make it a plain def. Async code can call it through sync_to_async()."
        message = f"The transition {name!r} is async, but runs in a transaction."
        yield problem("E402", graph, message, hint)
    if is_collection(declared.conditions):
        for condition in (*declared.conditions, *(route.when for route in declared.routes)):
            yield from _condition(graph, name, condition)
    else:
        message = f"In {name!r}, conditions= is not a list."
        yield problem("E403", graph, message, "Write conditions=[function].")
    permission, form = declared.permission, declared.form
    if permission and not (
        "." in permission if isinstance(permission, str) else _accepts(permission, 2)
    ):
        codename = permission if isinstance(permission, str) else "codename"
        yield problem(
            "E405",
            graph,
            f"In {name!r}, permission={permission!r} is not a permission.",
            f"Write '{graph.model._meta.app_label}.{codename}', or a function of (record, user).",
        )
    if form is not None and not (isinstance(form, type) and issubclass(form, BaseForm)):
        message = f"In {name!r}, form= is not a form class."
        yield problem("E405", graph, message, "Give a subclass of django.forms.Form, uncalled.")
