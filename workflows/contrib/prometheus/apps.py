from importlib import import_module

from django.apps import AppConfig


class PrometheusConfig(AppConfig):
    name = "workflows.contrib.prometheus"
    label = "workflows_prometheus"

    def ready(self) -> None:
        import_module(f"{self.name}.counters").install()
