import os
from importlib import import_module

from django.apps import AppConfig


class ChaosConfig(AppConfig):
    name = "tests.chaos.app"
    label = "chaos"

    def ready(self):
        if name := os.environ.get("CHAOS_SABOTAGE"):
            import_module(f"{self.name}.sabotage").apply(name)
