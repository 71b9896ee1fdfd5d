"""Creates `retry_<model>` and `abandon_<model>` after `migrate`.

They cannot come from `Meta.permissions`, which a model's own `Meta` would replace.
"""

from typing import Any

from django.apps import apps as installed
from django.contrib.auth import get_permission_codename
from django.db import DEFAULT_DB_ALIAS, router
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from workflows.models.workflow import Workflow


@receiver(post_migrate)
def create(app_config: Any, using: str = DEFAULT_DB_ALIAS, apps: Any = installed, **_: Any) -> None:
    try:
        permissions = apps.get_model("auth", "Permission")
        content_types = apps.get_model("contenttypes", "ContentType")
    except LookupError:
        return  # Their own migrations have not run yet.
    if not router.allow_migrate_model(using, permissions):
        return
    for model in app_config.get_models():
        if not issubclass(model, Workflow):
            continue
        meta = model._meta
        content_type, _created = content_types.objects.using(using).get_or_create(
            app_label=meta.app_label, model=meta.model_name
        )
        for action in ("retry", "abandon"):
            permissions.objects.using(using).get_or_create(
                content_type=content_type,
                codename=get_permission_codename(action, meta),
                defaults={"name": f"Can {action} {meta.verbose_name_raw}"},
            )
