"""Events that are waiting for their state, and the keys of those that have been dealt with."""

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from workflows.models.identity import AboutRecord


class Event(AboutRecord):
    class Status(models.TextChoices):
        KEPT = "kept", _("Kept")
        APPLIED = "applied", _("Applied")
        IGNORED = "ignored", _("Ignored")
        FAILED = "failed", _("Failed")

    name = models.TextField()
    key = models.TextField(default="")
    # JSON. Not a JSON column, which on PostgreSQL cannot hold every JSON string.
    arguments = models.TextField()
    status = models.TextField(choices=Status.choices)
    received_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        ordering = ("id",)
        indexes = (
            models.Index(fields=["record", "model", "key"], name="workflows_event_record"),
            models.Index(
                fields=["record", "model"], condition=Q(status="kept"), name="workflows_event_kept"
            ),
        )

    def __str__(self) -> str:
        return f"{self.name} {self.key}".strip()
