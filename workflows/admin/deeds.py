"""What can be done to one record from its page."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import django_fsm
from django.db import transaction
from django.db.models import Q
from django.utils.translation import gettext as _

from workflows.admin.aims import verb
from workflows.definition.declarations import Transition
from workflows.definition.fsm import permission_name
from workflows.definition.graph import ABANDONED, Via, lane_name
from workflows.engine.history import name_of
from workflows.engine.journal import UNSETTLED
from workflows.errors import storable
from workflows.exceptions import StaleRecord
from workflows.models import Execution, Failure
from workflows.models.identity import all_rows
from workflows.operations import arguments, calling, resolving

logger = logging.getLogger("workflows")


@dataclass(frozen=True)
class Deed:
    """`run` takes `by`, `reason`, `expected_version`, and what the deed's own form gives."""

    slug: str
    label: str
    allowed: bool
    run: Callable[..., Any]
    # Which explanation its confirmation has. With none, its button acts at once.
    asks: str = ""
    needs_reason: bool = False
    style: str = ""
    failure: Failure | None = None
    declared: Transition | None = None


def most_derived(record: Any) -> Any:
    """The record as the model whose workflow runs it, which may be a multi-table child."""
    run = record.workflow
    if run.graph.model is type(record):
        return record
    return all_rows(run.graph.model, run.db).get(pk=record.pk)


def possible(record: Any, user: Any, failures: list[Failure]) -> Iterator[Deed]:
    """What the record's state allows now, each with whether this user may do it."""
    run = record.workflow
    may = partial(calling.may, user, record)
    for failure in failures:
        yield from _about(failure, record, may("retry"), may("abandon"))
    if resolving.waiting_jobs(run.jobs, time.time()).exists():
        yield Deed("run-now", _("Run now"), may("retry"), run.run_now, style="default")
    if not record.state_version:
        yield Deed("start", _("Start"), may("retry"), partial(_start, record), style="default")
    undoing = run.state == ABANDONED and run.executions.filter(undo=Execution.Undo.DUE).exists()
    for name, declared in run.graph.transitions.items():
        if declared.manual and not (undoing and declared.routes) and _can_proceed(record, name):
            asks = "arguments" if arguments.form_class(declared).base_fields else ""
            method = getattr(record, name)
            yield Deed(f"do-{name}", verb(name), may(name), method, asks, declared=declared)
    for name in dict.fromkeys(edge.name for edge in run.graph.edges if edge.via is Via.PLAIN):
        if _can_proceed(record, name):
            # django-fsm offers a transition that names no permission to everyone.
            allowed = user.has_perm(permission_name(record, "change"))
            allowed = allowed and django_fsm.has_transition_perm(getattr(record, name), user)
            yield Deed(f"do-{name}", verb(name), allowed, partial(_plain, record, name))
    if not run.graph.is_end(run.state):
        yield Deed(
            "abandon", _("Abandon"), may("abandon"), record.abandon, "abandon", True, "danger"
        )


def _about(failure: Failure, record: Any, may_retry: bool, may_dismiss: bool) -> Iterator[Deed]:
    def deed(slug: str, *args: Any, **kwargs: Any) -> Deed:
        return replace(Deed(f"{slug}-{failure.pk}", *args, **kwargs), failure=failure)

    if failure.kind in Failure.RETRIABLE:
        alone = partial(resolving.retry, record, only=[failure.pk])
        retry = record.retry if failure.kind in Failure.BLOCKING else alone
        yield deed("retry", _("Retry"), may_retry, retry, style="default")
        call = call_of(record, failure)
        if call and call.outcome == Execution.Outcome.RETURNED:
            yield deed(
                "call-again", _("Call again"), may_retry, partial(alone, replay=False), "again"
            )
        if call:
            fresh = partial(alone, fresh=True)
            yield deed(
                "fresh", _("Retry under a fresh key"), may_retry, fresh, "fresh", True, "quiet"
            )
    if failure.kind in Failure.DISMISSIBLE:
        label = _("Skip") if failure.kind == Failure.Kind.COMPENSATION else _("Dismiss")
        dismiss = partial(record.workflow.dismiss, failure)
        yield deed("dismiss", label, may_dismiss, dismiss, "dismiss", True)


def call_of(record: Any, failure: Failure) -> Execution | None:
    """The call that a retry would repeat: the failure's own, or that of the step it returns to."""
    calls = record.workflow.executions.exclude(outcome=Execution.Outcome.APPLIED)
    lane = lane_name(failure.model, failure.retry_to)
    again = Q(lane=lane, outcome__in=UNSETTLED, superseded=False, undo="")
    found: Execution | None = calls.filter(Q(key=failure.key) | again).last()
    return found


def _can_proceed(record: Any, name: str) -> bool:
    try:
        return bool(django_fsm.can_proceed(getattr(record, name)))
    except Exception:
        # The page is where a broken record gets mended, so it must open.
        logger.exception("A condition of %r raised on %s %s.", name, record._meta.label, record.pk)
        return False


def _start(record: Any, *, expected_version: int, **who: Any) -> None:
    if not calling.start(record, **who):
        raise StaleRecord


def _plain(record: Any, name: str, *, by: Any, reason: str, expected_version: int) -> None:
    """A hand-written django-fsm transition. `save()` refuses the move if the copy is stale."""
    with transaction.atomic(record.workflow.db):
        getattr(record, name)()
        record.save()
        # `save()` wrote the entry, and has no way to be told who acts.
        later = record.workflow.history.filter(transition=name, version__gt=expected_version)
        later.update(actor=by.pk, actor_name=name_of(by), reason=storable(reason))
