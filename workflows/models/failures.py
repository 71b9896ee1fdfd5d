"""The inbox. A failure has a row only while it is open; history keeps the error afterwards."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from workflows.errors import ErrorInfo
from workflows.models.identity import AboutRecord


class Failure(AboutRecord):
    class Kind(models.TextChoices):
        REVIEW = "review", _("Waiting for review")
        STUCK = "stuck", _("Stuck in its step")
        TIMER = "timer", _("Timer gave up")
        COMPENSATION = "compensation", _("Compensation gave up")
        EVENT = "event", _("Event failed")
        UNAPPLIED = "unapplied", _("Unapplied result")
        STRAY = "stray", _("Unknown to every worker")

    # These hold the run up, and a retry moves the record.
    BLOCKING = (Kind.REVIEW, Kind.STUCK)
    RETRIABLE = (*BLOCKING, Kind.TIMER, Kind.COMPENSATION, Kind.EVENT)
    DISMISSIBLE = (Kind.TIMER, Kind.COMPENSATION, Kind.EVENT, Kind.UNAPPLIED)
    # These end with the visit in which they were opened.
    OF_THE_VISIT = (*BLOCKING, Kind.TIMER, Kind.STRAY)

    kind = models.TextField(choices=Kind.choices)
    # Where the record was when this opened, and the name of what failed.
    state = models.TextField()
    step = models.TextField()
    exception = models.TextField(default="")
    message = models.TextField()
    fingerprint = models.TextField()
    outcome_unknown = models.BooleanField(default=False)
    attempts = models.IntegerField(default=0)
    opened_at = models.DateTimeField(default=timezone.now)
    # The state that a retry goes to; empty where a retry moves nothing.
    retry_to = models.TextField(default="")
    # What the failed job was, so that a retry can take it up again.
    lane = models.TextField(default="")
    key = models.TextField(default="")
    ref = models.BigIntegerField(null=True)
    ends = models.FloatField(null=True)
    data = models.TextField(default="")
    traceback = models.TextField(default="")

    class Meta:
        # Who may see a failure is decided by its record's model.
        default_permissions = ()
        verbose_name = _("failure")
        verbose_name_plural = _("failures")
        indexes = (
            models.Index(fields=["record", "model"], name="workflows_failure_record"),
            models.Index(fields=["model", "step", "fingerprint"], name="workflows_failure_group"),
        )

    def __str__(self) -> str:
        return f"{self.model} {self.record}: {self.step}"

    @property
    def error(self) -> ErrorInfo:
        return ErrorInfo(self.message, self.step, self.exception, self.traceback)
