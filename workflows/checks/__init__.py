"""Every system check. docs/checks.md lists them."""

from collections.abc import Iterator
from inspect import ismethod
from typing import Any

from django.apps import apps
from django.core.checks import CheckMessage, Tags, register

from workflows.checks import cluster, databases, handlers, model, names, numbers, paths, settings
from workflows.checks.timers import check_timers
from workflows.definition.graph import Graph
from workflows.models.workflow import Workflow, model_checks


def check_workflow(graph: Graph) -> list[CheckMessage]:
    found = list(_problems(graph))
    if graph.model._meta.proxy:
        parent = graph.model._meta.concrete_model._workflow_graph
        known = {problem.msg for problem in _problems(parent)}
        found = [*model.check_proxy(graph, parent), *(p for p in found if p.msg not in known)]
    return found


def _problems(graph: Graph) -> Iterator[CheckMessage]:
    yield from model.check_model(graph)
    yield from handlers.check_handlers(graph)
    yield from numbers.check_numbers(graph)
    # One wrong name would also make states unreachable and endless, and be lost among those.
    broken = [*names.check_names(graph), *check_timers(graph), *paths.check_targets(graph)]
    yield from broken or paths.check_paths(graph)
    yield from paths.check_routes(graph)


model_checks.append(check_workflow)


@register(Tags.models)
def check_workflows_together(app_configs: Any = None, **kwargs: Any) -> list[CheckMessage]:
    configs = apps.get_app_configs() if app_configs is None else app_configs
    installed: list[Any] = [one for config in configs for one in config.get_models()]
    models = [one for one in installed if issubclass(one, Workflow)]
    found = list(numbers.check_shared_rates([one._workflow_graph for one in models]))
    for one in models:
        # A state called `check` hides the method through which Django would get here.
        if not ismethod(one.check):
            found += check_workflow(one._workflow_graph)
    return found


@register("workflows")
def check_project(**kwargs: Any) -> list[CheckMessage]:
    # The other checks read the setting, so it must be sound first.
    found = list(settings.check_settings())
    if not any(problem.is_serious() for problem in found):
        found += databases.check_databases()
    return [*found, *cluster.check_cluster(), *cluster.check_django_fsm()]
