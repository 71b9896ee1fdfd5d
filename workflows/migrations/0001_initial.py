import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import workflows.models.history


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("action", models.TextField()),
                ("options", models.JSONField(default=dict)),
                ("description", models.TextField(default="")),
                ("workflows", models.JSONField(default=list)),
                ("actor", models.TextField(default="")),
                ("actor_name", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("spread", models.FloatField(default=0)),
                ("total", models.IntegerField(default=0)),
                ("done", models.IntegerField(default=0)),
                ("skipped", models.IntegerField(default=0)),
                ("reasons", models.JSONField(default=dict)),
                ("examples", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(null=True)),
                ("stopped_at", models.DateTimeField(null=True)),
                ("stopped_by", models.TextField(default="")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("lane", models.TextField(primary_key=True, serialize=False)),
                ("model", models.TextField()),
                ("step", models.TextField()),
                ("actor_name", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("paused_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("started", models.FloatField()),
                ("heartbeat", models.FloatField()),
                ("lease", models.FloatField()),
                ("knows", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="BatchPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.TextField()),
                ("items", models.TextField()),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="workflows.batch",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.TextField()),
                ("record", models.TextField()),
                ("name", models.TextField()),
                ("key", models.TextField(default="")),
                ("arguments", models.TextField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("kept", "Kept"),
                            ("applied", "Applied"),
                            ("ignored", "Ignored"),
                            ("failed", "Failed"),
                        ]
                    ),
                ),
                ("received_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ("id",),
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["record", "model", "key"], name="workflows_event_record"),
                    models.Index(
                        condition=models.Q(("status", "kept")),
                        fields=["record", "model"],
                        name="workflows_event_kept",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Execution",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.TextField()),
                ("record", models.TextField()),
                ("lane", models.TextField()),
                ("step", models.TextField()),
                ("version", models.IntegerField()),
                ("key", models.TextField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("unknown", "Outcome unknown"),
                            ("refused", "Had no effect"),
                            ("returned", "Returned, not applied"),
                            ("applied", "Applied"),
                        ]
                    ),
                ),
                ("result", models.TextField(default="")),
                ("accounted", models.BooleanField(default=False)),
                ("superseded", models.BooleanField(default=False)),
                (
                    "undo",
                    models.TextField(
                        choices=[
                            ("due", "To be undone"),
                            ("done", "Undone"),
                            ("skipped", "Not undone"),
                        ],
                        default="",
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["record", "model"], name="workflows_execution_record"),
                    models.Index(
                        condition=models.Q(("outcome", "returned")),
                        fields=["record", "model"],
                        name="workflows_execution_loose",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.TextField()),
                ("record", models.TextField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("review", "Waiting for review"),
                            ("stuck", "Stuck in its step"),
                            ("timer", "Timer gave up"),
                            ("compensation", "Compensation gave up"),
                            ("event", "Event failed"),
                            ("unapplied", "Unapplied result"),
                            ("stray", "Unknown to every worker"),
                        ]
                    ),
                ),
                ("state", models.TextField()),
                ("step", models.TextField()),
                ("exception", models.TextField(default="")),
                ("message", models.TextField()),
                ("fingerprint", models.TextField()),
                ("outcome_unknown", models.BooleanField(default=False)),
                ("attempts", models.IntegerField(default=0)),
                ("opened_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("retry_to", models.TextField(default="")),
                ("lane", models.TextField(default="")),
                ("key", models.TextField(default="")),
                ("ref", models.BigIntegerField(null=True)),
                ("ends", models.FloatField(null=True)),
                ("data", models.TextField(default="")),
                ("traceback", models.TextField(default="")),
            ],
            options={
                "verbose_name": "failure",
                "verbose_name_plural": "failures",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["record", "model"], name="workflows_failure_record"),
                    models.Index(
                        fields=["model", "step", "fingerprint"], name="workflows_failure_group"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.TextField()),
                ("record", models.TextField()),
                ("lane", models.TextField()),
                ("kind", models.TextField()),
                ("state", models.TextField(default="")),
                ("version", models.IntegerField(default=0)),
                ("due", models.FloatField()),
                ("attempt", models.IntegerField(default=1)),
                ("polls", models.IntegerField(default=0)),
                ("deferrals", models.IntegerField(default=0)),
                ("crashes", models.IntegerField(default=0)),
                ("key", models.TextField(default="")),
                ("calling", models.BooleanField(default=False)),
                ("ref", models.BigIntegerField(null=True)),
                ("ends", models.FloatField(null=True)),
                ("data", models.TextField(default="")),
                ("worker", models.BigIntegerField(null=True)),
                ("claim", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("worker", None)),
                        fields=["lane", "due", "id"],
                        name="workflows_job_queue",
                    ),
                    models.Index(
                        condition=models.Q(("worker__isnull", False)),
                        fields=["worker"],
                        name="workflows_job_claimed",
                    ),
                    models.Index(fields=["record", "model"], name="workflows_job_record"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Permit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rate", models.TextField()),
                ("expires", models.FloatField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["rate", "expires"], name="workflows_permit_rate")],
            },
        ),
        migrations.CreateModel(
            name="History",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.TextField()),
                ("record", models.TextField()),
                ("version", models.IntegerField()),
                ("from_state", models.TextField()),
                ("to_state", models.TextField()),
                ("transition", models.TextField()),
                (
                    "triggered_by",
                    models.TextField(
                        choices=[
                            ("initial", "Started"),
                            ("automatic", "Automatic"),
                            ("manual", "Manual"),
                            ("event", "Event"),
                            ("timeout", "Timer"),
                            ("error_path", "Gave up"),
                            ("attempt_failed", "Attempt failed"),
                            ("ignored", "Ignored"),
                        ]
                    ),
                ),
                ("attempt", models.IntegerField(null=True)),
                ("actor_name", models.TextField(default="")),
                ("reason", models.TextField(default="")),
                ("error", models.TextField(default="")),
                ("exception", models.TextField(default="")),
                ("traceback", models.TextField(default="")),
                ("key", models.TextField(default="")),
                ("trace", models.TextField(default="")),
                ("occurred_at", models.DateTimeField()),
                (
                    "actor",
                    workflows.models.history.ActorKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "history",
                "ordering": ("id",),
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["record", "model"], name="workflows_history_record")
                ],
            },
        ),
    ]
