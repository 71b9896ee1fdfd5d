"""`record.workflow`."""

import json
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeVar

from asgiref.sync import sync_to_async
from django.db.models import Model, QuerySet, Subquery

from workflows.definition.graph import Graph, Kind
from workflows.durations import Duration
from workflows.errors import ErrorInfo
from workflows.models import seam
from workflows.models.events import Event
from workflows.models.failures import Failure
from workflows.models.history import History, Trigger
from workflows.models.identity import all_rows, database_of, graph_of, record_key
from workflows.models.jobs import Job
from workflows.models.journal import Execution
from workflows.models.queryset import Status, status_expression

M = TypeVar("M", bound=Model)
Delivery = Literal["applied", "kept", "duplicate", "ignored"]


class Handle:
    """A record's run. But for `state`, each property reads what is stored now."""

    def __init__(self, record: Any) -> None:
        self.record = record
        self.db = database_of(record)

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.record, self.db)

    @property
    def state(self) -> str:
        """The state on this copy, whatever its field is called."""
        return str(getattr(self.record, self.record.state_field))

    @property
    def status(self) -> str:
        model = self.graph.model
        row = all_rows(model, self.db).filter(pk=self.record.pk)
        found = row.values_list(status_expression(model), flat=True).first()
        return str(found or Status.UNSTARTED.value)

    @property
    def history(self) -> QuerySet[History]:
        return self._rows(History)

    @property
    def failures(self) -> QuerySet[Failure]:
        return self._rows(Failure)

    @property
    def jobs(self) -> QuerySet[Job]:
        return self._rows(Job)

    @property
    def executions(self) -> QuerySet[Execution]:
        return self._rows(Execution)

    @property
    def events(self) -> QuerySet[Event]:
        return self._rows(Event)

    @property
    def failure(self) -> Failure | None:
        """The open failure that holds the run up, or else the oldest."""
        return min(self.failures, key=lambda one: one.kind not in Failure.BLOCKING, default=None)

    @property
    def retriable(self) -> bool:
        hold = self.record._workflow_hold
        failures = hold.failures if hold else self.failures
        return any(failure.kind in Failure.RETRIABLE for failure in failures)

    @property
    def attempt(self) -> int:
        """The step's attempt that is running or comes next; after a failure, the last one made."""
        if job := self._step_job():
            return job.attempt
        failure = self.failure
        return failure.attempts if failure else 0

    @property
    def next_run_at(self) -> datetime | None:
        """When the step runs next; in a state with no step, when the next timer fires."""
        job = self._step_job() or self._visits_jobs(Kind.TIMER).order_by("due").first()
        return job.due_at if job else None

    @property
    def error(self) -> ErrorInfo | None:
        """Why the record is `failed` or `retrying`."""
        if failure := self.failure:
            return failure.error
        job = self._step_job()
        if job is None:
            return None
        with suppress(ValueError, KeyError, TypeError):
            return ErrorInfo(**json.loads(job.data)["deferred"])
        attempts = self.history.filter(version=job.version, triggered_by=Trigger.ATTEMPT_FAILED)
        task = self.graph.tasks.get(job.lane)
        last = attempts.filter(transition=task.name).last() if task and job.attempt > 1 else None
        return last.error_info if last else None

    def start(self) -> bool:
        """Starts a stored record's run, whatever `should_start()` says. False if it has one."""
        return bool(seam.operations().start(self.record))

    def send(
        self,
        transition: str,
        /,
        *,
        key: str | None = None,
        expires: Duration | datetime | None = None,
        **arguments: Any,
    ) -> Delivery:
        """Runs the transition now, or keeps it until the state allows it."""
        result: Delivery = seam.operations().send(self.record, transition, key, expires, arguments)
        return result

    async def asend(self, transition: str, /, **options: Any) -> Delivery:
        return await sync_to_async(self.send)(transition, **options)

    def dismiss(self, failure: Failure | int | None = None, **options: Any) -> None:
        """Closes a failure that needs no retry. Takes `by`, `reason` and `expected_version`."""
        seam.operations().dismiss(self.record, getattr(failure, "pk", failure), **options)

    def run_now(self, **options: Any) -> None:
        """Ends the wait before the next attempt. Takes `by`, `reason` and `expected_version`."""
        seam.operations().run_now(self.record, **options)

    for _method in (start, send, asend, dismiss, run_now):
        _method.__dict__["alters_data"] = True
    del _method

    def _step_job(self) -> Job | None:
        """The job of the step, or in `abandoned` of the compensation whose turn it is."""
        return self._visits_jobs(Kind.STEP, Kind.UNDO).last()

    def _visits_jobs(self, *kinds: Kind) -> QuerySet[Job]:
        """A call in flight outlives its visit, and is no longer what the record waits for."""
        row = all_rows(self.graph.model, self.db).filter(pk=self.record.pk).order_by()
        return self.jobs.filter(kind__in=kinds, version=Subquery(row.values("state_version")[:1]))

    def _rows(self, table: type[M]) -> QuerySet[M]:
        key = record_key(self.record, self.record.pk, self.db)
        rows = all_rows(table, self.db).filter(model=self.graph.label, record=key)
        return rows.none() if self.record.pk is None else rows.order_by("id")
