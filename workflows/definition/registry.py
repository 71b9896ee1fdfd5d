"""Finds the installed workflows, their tasks and their databases."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from django.apps import apps
from django.db import router

from workflows.conf import config
from workflows.definition.graph import Graph, Task


@cache
def graphs() -> Mapping[str, Graph]:
    """Every installed concrete workflow, by label."""
    found = (vars(model).get("_workflow_graph") for model in apps.get_models())
    return {graph.label: graph for graph in found if graph and not graph.model._meta.proxy}


@cache
def tasks() -> Mapping[str, Task]:
    """Every task that this process knows, by lane."""
    return {lane: task for graph in graphs().values() for lane, task in graph.tasks.items()}


@cache
def family(model: Any) -> tuple[Graph, ...]:
    """The workflows whose records are rows of `model`: its heirs, youngest first, and itself."""
    concrete = model._meta.concrete_model
    heirs = [graph for graph in graphs().values() if issubclass(graph.model, concrete)]
    return tuple(sorted(heirs, key=lambda graph: -len(graph.model.__mro__)))


def databases() -> list[str]:
    """The aliases that workers watch."""
    routed = (router.db_for_write(graph.model) for graph in graphs().values())
    return list(dict.fromkeys([*routed, *config().DATABASES]))


def is_watched(model: Any, db: str) -> bool:
    return db == router.db_for_write(model) or db in databases()


def forget() -> None:
    """Call it when a workflow model has been created."""
    for cached in (graphs, tasks, family):
        cached.cache_clear()
