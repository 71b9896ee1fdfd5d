"""Functions for a django-q2 `Schedule` to call."""

from workflows.definition import registry
from workflows.durations import Duration
from workflows.operations import pruning


def prune(older_than: str | Duration, *workflows: str) -> None:
    """As `workflows prune`. It returns at once, so the task's timeout does not limit it."""
    plan = pruning.plan(older_than, workflows)
    for db in registry.databases():
        pruning.start_on_cluster(plan, db)
