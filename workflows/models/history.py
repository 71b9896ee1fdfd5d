"""What happened to a record, who did it, and why."""

from typing import Any

from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist
from django.db import models, router
from django.db.models.fields.related_descriptors import ForwardManyToOneDescriptor
from django.utils.translation import gettext_lazy as _

from workflows.errors import ErrorInfo
from workflows.models.identity import AboutRecord


class Trigger(models.TextChoices):
    INITIAL = "initial", _("Started")
    AUTOMATIC = "automatic", _("Automatic")
    MANUAL = "manual", _("Manual")
    EVENT = "event", _("Event")
    TIMEOUT = "timeout", _("Timer")
    ERROR_PATH = "error_path", _("Gave up")
    ATTEMPT_FAILED = "attempt_failed", _("Attempt failed")
    IGNORED = "ignored", _("Ignored")


class _ActorDescriptor(ForwardManyToOneDescriptor):  # type: ignore[type-arg]
    def get_object(self, instance: Any) -> Any:
        users = self.field.related_model
        try:
            return users._base_manager.using(router.db_for_read(users)).get(pk=instance.actor_id)
        except ObjectDoesNotExist:
            return None


class ActorKey(models.ForeignKey):
    """History outlives a user, who may also live in another database."""

    forward_related_accessor_class = _ActorDescriptor


class History(AboutRecord):
    """One entry. Where the record stayed, `from_state` equals `to_state`."""

    # The record's `state_version` after the entry.
    version = models.IntegerField()
    from_state = models.TextField()
    to_state = models.TextField()
    transition = models.TextField()
    triggered_by = models.TextField(choices=Trigger.choices)
    attempt = models.IntegerField(null=True)
    actor = ActorKey(
        settings.AUTH_USER_MODEL,
        models.DO_NOTHING,
        null=True,
        related_name="+",
        db_constraint=False,
        db_index=False,
    )
    actor_name = models.TextField(default="")
    reason = models.TextField(default="")
    error = models.TextField(default="")
    exception = models.TextField(default="")
    traceback = models.TextField(default="")
    # On a failed attempt, its idempotency key.
    key = models.TextField(default="")
    # On the first entry, the trace that started the run.
    trace = models.TextField(default="")
    occurred_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        ordering = ("id",)
        verbose_name_plural = _("history")
        indexes = (models.Index(fields=["record", "model"], name="workflows_history_record"),)

    def __str__(self) -> str:
        return f"{self.from_state} -> {self.to_state} ({self.triggered_by})"

    @property
    def error_info(self) -> ErrorInfo | None:
        if not self.error:
            return None
        return ErrorInfo(self.error, self.transition, self.exception, self.traceback)
