"""The work that is waiting or running, who runs it, and what holds it back."""

from datetime import datetime

from django.db import models
from django.db.models import Q
from django.utils import timezone

from workflows import clock
from workflows.models.identity import AboutRecord


class Job(AboutRecord):
    """One piece of work. The engine reads and writes it as `store.jobs.JobRow`."""

    lane = models.TextField()
    kind = models.TextField()
    # The visit that it belongs to.
    state = models.TextField(default="")
    version = models.IntegerField(default=0)
    due = models.FloatField()
    attempt = models.IntegerField(default=1)
    polls = models.IntegerField(default=0)
    deferrals = models.IntegerField(default=0)
    crashes = models.IntegerField(default=0)
    key = models.TextField(default="")
    # A call has begun and is not accounted for yet, so the job outlives its visit.
    calling = models.BooleanField(default=False)
    # The event, the execution or the batch that it is about.
    ref = models.BigIntegerField(null=True)
    # When an `Every` stops; or a `Timeout`'s own time, which `due` leaves if the job is put off.
    ends = models.FloatField(null=True)
    # JSON. Not a JSON column, so that a damaged value harms no query but its own job's.
    data = models.TextField(default="")
    worker = models.BigIntegerField(null=True)
    # Rises whenever the job is claimed or rewritten, which fences off whoever held it before.
    claim = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(
                fields=["lane", "due", "id"], condition=Q(worker=None), name="workflows_job_queue"
            ),
            models.Index(
                fields=["worker"], condition=Q(worker__isnull=False), name="workflows_job_claimed"
            ),
            models.Index(fields=["record", "model"], name="workflows_job_record"),
        )

    def __str__(self) -> str:
        return f"{self.lane} {self.record}"

    @property
    def due_at(self) -> datetime | None:
        return clock.to_datetime(self.due)


class Worker(models.Model):
    """A live worker process. Its claims hold for as long as its heartbeat is fresh."""

    id = models.BigIntegerField(primary_key=True)
    host = models.TextField()
    pid = models.IntegerField()
    # The process's start, which tells it from a later one under the same pid.
    started = models.FloatField()
    # Seconds since the epoch, by the database's clock.
    heartbeat = models.FloatField()
    lease = models.FloatField()
    # JSON: {label: {"states": [...], "lanes": [...]}}.
    knows = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"


class Pause(models.Model):
    """While it exists, no worker starts the step or its compensation."""

    lane = models.TextField(primary_key=True)
    model = models.TextField()
    step = models.TextField()
    actor_name = models.TextField(default="")
    reason = models.TextField(default="")
    paused_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.lane


class Permit(models.Model):
    """One start that counts against a `Rate` until it expires."""

    rate = models.TextField()
    expires = models.FloatField()

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["rate", "expires"], name="workflows_permit_rate"),)

    def __str__(self) -> str:
        return self.rate
