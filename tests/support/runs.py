"""Ways to look at a run, and to take a hand in one."""

from contextlib import contextmanager

from django.db import transaction

from workflows.engine.picker import Picker


def fresh(record):
    return type(record)._base_manager.get(pk=record.pk)


def path(record):
    """Each history entry as (to_state, triggered_by)."""
    return list(record.workflow.history.values_list("to_state", "triggered_by"))


def claim(worker=1):
    """The next due job, as that worker would claim it."""
    picker = Picker("default", worker, lambda task: True)
    picker.survey()
    return picker.claim()


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
