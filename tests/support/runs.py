"""Ways to look at a run."""


def fresh(record):
    return type(record)._base_manager.get(pk=record.pk)


def path(record):
    """Each history entry as (to_state, triggered_by)."""
    return list(record.workflow.history.values_list("to_state", "triggered_by"))
