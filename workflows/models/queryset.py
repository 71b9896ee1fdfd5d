"""`Order.objects`."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, Self, TypeVar

from asgiref.sync import sync_to_async
from django.db import models, router
from django.db.models import Case, Exists, OuterRef, Q, Value, When
from django.db.models.functions import Cast
from django.utils.translation import gettext_lazy as _

from workflows.definition import registry
from workflows.definition.declarations import End, Step
from workflows.definition.graph import ABANDONED, Kind
from workflows.models import seam
from workflows.models.failures import Failure
from workflows.models.jobs import Job

M = TypeVar("M", bound=models.Model)


class Status(models.TextChoices):
    UNSTARTED = "unstarted", _("Not started")
    RUNNING = "running", _("Running")
    RETRYING = "retrying", _("Retrying")
    WAITING = "waiting", _("Waiting")
    FAILED = "failed", _("Failed")
    COMPLETED = "completed", _("Completed")
    UNSUCCESSFUL = "unsuccessful", _("Unsuccessful")
    ABANDONED = "abandoned", _("Abandoned")


def labels(model: Any) -> list[str]:
    """The labels under which the engine's tables hold the rows of `model`."""
    return [graph.label for graph in registry.family(model)]


def record_pk(model: Any) -> Cast:
    """In a query on one of the engine's tables, the row's record as `model`'s primary key."""
    pk = model._meta.pk
    while pk.is_relation:
        pk = pk.target_field
    return _KeyCast("record", pk)


class _KeyCast(Cast):
    """On PostgreSQL one damaged key would fail the whole query. This makes it NULL."""

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        if isinstance(self.output_field, models.IntegerField):
            shape = "^-?[0-9]+$"
        elif isinstance(self.output_field, models.UUIDField):
            shape = "^[0-9a-f-]{36}$"
        else:
            return self.as_sql(compiler, connection, **extra)
        template = f"CASE WHEN %(expressions)s ~ '{shape}' THEN %(expressions)s::%(db_type)s END"
        return self.as_sql(compiler, connection, template=template, **extra)


def status_expression(model: Any) -> Case:
    """The one definition of `status`."""
    about = {"model__in": labels(model), "record": Cast(OuterRef("pk"), models.TextField())}
    setback = Q(attempt__gt=1) | Q(deferrals__gt=0)
    retrying = Job.objects.filter(
        setback, kind=Kind.STEP, version=OuterRef("state_version"), **about
    )
    return Case(
        When(Exists(Failure.objects.filter(**about)), then=Value(Status.FAILED.value)),
        When(state_version=0, then=Value(Status.UNSTARTED.value)),
        When(Exists(retrying), then=Value(Status.RETRYING.value)),
        *(
            When(Q((f"{model.state_field}__in", names)), then=Value(status.value))
            for status, names in states_by_status(model).items()
        ),
        default=Value(Status.WAITING.value),
    )


def states_by_status(model: Any) -> dict[Status, list[str]]:
    """The status that each state gives a started record that has no trouble."""
    states: dict[Status, list[str]] = {}
    for graph in registry.family(model):
        for name, state in graph.states.items():
            states.setdefault(_resting_status(name, state), []).append(name)
    return states


def _resting_status(name: str, state: object) -> Status:
    if name == ABANDONED:
        return Status.ABANDONED
    if isinstance(state, End):
        return Status.COMPLETED if state.success else Status.UNSUCCESSFUL
    return Status.RUNNING if isinstance(state, Step) else Status.WAITING


def exception_is(exception: str | type[BaseException]) -> Q:
    """Matches failures by the exception's class, dotted name or bare name, in any letter case."""
    if isinstance(exception, type):
        return Q(exception=f"{exception.__module__}.{exception.__qualname__}")
    name = exception.strip()
    return Q(exception__iexact=name) | Q(exception__iendswith=f".{name}")


class WorkflowQuerySet(models.QuerySet[M]):
    """The base of every queryset on a workflow model."""

    @property
    def write_db(self) -> str:
        return self._db or router.db_for_write(self.model, **self._hints)  # type: ignore[attr-defined]

    def with_status(self) -> Self:
        """Adds `workflow_status` to each record."""
        return self.annotate(workflow_status=status_expression(self.model))

    def failed(
        self, step: str | None = None, exception: str | type[BaseException] | None = None
    ) -> Self:
        """The records that have an open failure."""
        failures = Failure.objects.filter(model__in=labels(self.model))
        if step is not None:
            failures = failures.filter(step__iexact=step.strip())
        if exception is not None:
            failures = failures.filter(exception_is(exception))
        return self.filter(pk__in=failures.values_list(record_pk(self.model)))

    def retry(self, *, by: Any = None, reason: str = "", replay: bool = True) -> Any:
        """Retries each record that can be. The result has `done`, `skipped` and `reasons`."""
        return seam.operations().apply_to_each(self, "retry", by=by, reason=reason, replay=replay)

    def abandon(self, *, by: Any = None, reason: str = "", compensate: bool = True) -> Any:
        """Abandons each record that can be. The result has `done`, `skipped` and `reasons`."""
        options = {"by": by, "reason": reason, "compensate": compensate}
        return seam.operations().apply_to_each(self, "abandon", **options)

    async def aretry(self, **options: Any) -> Any:
        return await sync_to_async(self.retry)(**options)

    async def aabandon(self, **options: Any) -> Any:
        return await sync_to_async(self.abandon)(**options)

    def update(self, **kwargs: Any) -> int:
        update = partial(super().update, **kwargs)
        return int(seam.operations().update(self, kwargs, update))

    def bulk_update(
        self, objs: Iterable[M], fields: Iterable[str], batch_size: int | None = None
    ) -> int:
        records, names = list(objs), list(fields)
        update = partial(super().bulk_update, records, names, batch_size)
        return int(seam.operations().bulk_update(self, records, names, update))

    def bulk_create(
        self,
        objs: Iterable[M],
        batch_size: int | None = None,
        ignore_conflicts: bool = False,
        update_conflicts: bool = False,
        update_fields: Collection[str] | None = None,
        unique_fields: Collection[str] | None = None,
    ) -> list[M]:
        records = list(objs)
        options = (batch_size, ignore_conflicts, update_conflicts, update_fields, unique_fields)
        insert = partial(super().bulk_create, records, *options)
        conflicts = ignore_conflicts or update_conflicts
        seam.operations().bulk_create(self, records, insert, conflicts, update_fields or ())
        return records

    # Like `delete`: not from a template, and not on a whole table by way of a bare manager.
    for _method in (retry, abandon, aretry, aabandon):
        _method.__dict__.update(alters_data=True, queryset_only=True)
    del _method


WorkflowManager = models.Manager.from_queryset(WorkflowQuerySet, "WorkflowManager")
