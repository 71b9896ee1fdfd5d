import os
from importlib import import_module

from django.apps import AppConfig

from tests.apps.crashes import ledger


class CrashesConfig(AppConfig):
    name = "tests.apps.crashes"

    def ready(self):
        # Only a cluster that one of these tests starts has the variable so early.
        if ledger.VARIABLE in os.environ:
            import_module(f"{self.name}.boundaries").install()
