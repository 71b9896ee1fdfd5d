"""A process with one engine loaded: python -m benchmarks.trial module.function '{"option": 1}'."""

import json
import sys
from pathlib import Path
from pkgutil import resolve_name

import django
from django.conf import settings

if __name__ == "__main__":
    django.setup()
    figures = resolve_name(f"benchmarks.{sys.argv[1]}")(**json.loads(sys.argv[2]))
    Path(settings.SPEC.directory, "figures.json").write_text(json.dumps(figures))
