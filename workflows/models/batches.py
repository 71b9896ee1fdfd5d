"""Bulk work that runs on the cluster."""

from django.db import models
from django.utils import timezone


class Batch(models.Model):
    """One database's share of a bulk action, so that progress commits with the work itself."""

    # The same on every database.
    id = models.UUIDField(primary_key=True)
    action = models.TextField()
    options = models.JSONField(default=dict)
    description = models.TextField(default="")
    # The labels of the workflows that it touches.
    workflows = models.JSONField(default=list)
    # The user's primary key as text; empty if nobody's permissions apply.
    actor = models.TextField(default="")
    actor_name = models.TextField(default="")
    reason = models.TextField(default="")
    # The seconds over which the work is spread.
    spread = models.FloatField(default=0)
    total = models.IntegerField(default=0)
    done = models.IntegerField(default=0)
    skipped = models.IntegerField(default=0)
    # How many were skipped for each reason, and the first few of them as [label, key].
    reasons = models.JSONField(default=dict)
    examples = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    stopped_at = models.DateTimeField(null=True)
    stopped_by = models.TextField(default="")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.action} {self.total}"


class BatchPart(models.Model):
    """Records of one workflow that their batch has yet to reach."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="parts")
    model = models.TextField()
    # JSON: a list of `operations.parts.Item`.
    items = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.model
