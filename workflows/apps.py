from importlib import import_module

from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class WorkflowsConfig(AppConfig):
    name = "workflows"
    verbose_name = _("Workflows")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Each registers itself on import: system checks, signal receivers, chores.
        for module in ("checks", "logs", "models.permissions", "operations"):
            import_module(f"{self.name}.{module}")
