from datetime import timedelta

from django.utils import timezone

from tests.support.runs import fresh


def state(record):
    return fresh(record).state


def failures(record):
    return list(record.workflow.failures.values_list("kind", "step"))


def ignored(record):
    """Each ignored event or late result, as (name, reason)."""
    entries = record.workflow.history.filter(triggered_by="ignored")
    return list(entries.values_list("transition", "reason"))


def from_now(**duration):
    return timezone.now() + timedelta(**duration)


def setting(returning=None, **fields):
    """An outcome for a script: the handler sets these fields."""

    def outcome(record):
        vars(record).update(fields)
        return returning

    return outcome


def meanwhile(action, then=None):
    """An outcome for a connector: someone acts on another copy while the call is in flight."""

    def outcome(record):
        action(fresh(record))
        if isinstance(then, BaseException):
            raise then
        return then

    return outcome
