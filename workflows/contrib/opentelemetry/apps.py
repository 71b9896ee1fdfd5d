from importlib import import_module

from django.apps import AppConfig


class OpenTelemetryConfig(AppConfig):
    name = "workflows.contrib.opentelemetry"
    label = "workflows_opentelemetry"

    def ready(self) -> None:
        import_module(f"{self.name}.spans").install()
