"""The journal: what each connector was asked, and what came back."""

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from workflows.models.identity import AboutRecord


class Execution(AboutRecord):
    """All the calls made under one key; also each run of a step that has a compensation."""

    class Outcome(models.TextChoices):
        UNKNOWN = "unknown", _("Outcome unknown")
        REFUSED = "refused", _("Had no effect")
        RETURNED = "returned", _("Returned, not applied")
        APPLIED = "applied", _("Applied")

    class Undo(models.TextChoices):
        DUE = "due", _("To be undone")
        DONE = "done", _("Undone")
        SKIPPED = "skipped", _("Not undone")

    lane = models.TextField()
    # The task's name, and the last visit in which it was called.
    step = models.TextField()
    version = models.IntegerField()
    key = models.TextField()
    outcome = models.TextField(choices=Outcome.choices)
    # JSON, as `engine.results` writes it; empty until there is one.
    result = models.TextField(default="")
    # An unapplied result has reached the inbox or a compensation.
    accounted = models.BooleanField(default=False)
    # An operator retried under a fresh key or skipped its compensation: never use this key again.
    superseded = models.BooleanField(default=False)
    undo = models.TextField(choices=Undo.choices, default="")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["record", "model"], name="workflows_execution_record"),
            models.Index(
                fields=["record", "model"],
                condition=Q(outcome="returned"),
                name="workflows_execution_loose",
            ),
        )

    def __str__(self) -> str:
        return f"{self.step} {self.key}"
