"""Pausing a step, as during a provider's outage. Its work waits, and uses no attempts."""

from functools import partial
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction

from workflows.definition.fsm import permission_name
from workflows.definition.graph import Graph, Task
from workflows.engine.history import name_of
from workflows.errors import storable
from workflows.exceptions import WorkflowError
from workflows.models import Pause
from workflows.store import hints


def may_pause(user: Any, graph: Graph) -> bool:
    return bool(user.has_perm(permission_name(graph.model, "retry")))


def pause(graph: Graph, step: str, db: str, *, by: Any = None, reason: str = "") -> bool:
    """False if it was paused already. What is running goes on to its end."""
    task = _step(graph, step, by)
    details = {"actor_name": name_of(by), "reason": storable(reason)}
    _pause, created = Pause.objects.using(db).get_or_create(
        lane=task.lane, defaults={"model": graph.label, "step": step, **details}
    )
    return created


def resume(graph: Graph, step: str, db: str, *, by: Any = None) -> bool:
    """False if it was not paused."""
    deleted, _ = Pause.objects.using(db).filter(lane=_step(graph, step, by).lane).delete()
    transaction.on_commit(partial(hints.send, db), using=db)
    return bool(deleted)


def _step(graph: Graph, step: str, by: Any) -> Task:
    label = graph.model._meta.label
    if by is not None and not may_pause(by, graph):
        raise PermissionDenied(f"{by} may not pause or resume the steps of {label}.")
    if task := graph.task(step):
        return task
    steps = ", ".join(name for name in graph.states if graph.task(name)) or "none"
    raise WorkflowError(f"{label} has no step {step!r}. Its steps: {steps}.")
