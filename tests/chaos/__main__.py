"""Runs workflows on two real clusters under faults, then audits the database against a ledger.

The seed fixes each record's plan and the order of the faults; the timing is the machine's.
Exits with 1 if a promise was broken, and with 2 if the run proves nothing.
"""

import argparse
import contextlib
import logging
import os
import signal
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import django

from tests.support.cluster import django_environment
from tests.support.servers import Postgres


def parse():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="default: %(default)s")
    add("--records", type=int, default=20_000, help="default: %(default)s")
    add("--faults", type=int, default=300, help="default: %(default)s")
    add("--database", type=str.lower, choices=["postgresql", "sqlite"], default="postgresql")
    add("--lease", type=float, default=1, help="in seconds; default: %(default)s")
    add("--steps-only", action="store_true", help="backlogs of steps, struck while they overlap")
    add("--sabotage", choices=["guard", "journal"], help="take this safeguard out of the engine")
    add("--output", type=Path, help="a directory for the logs, and each broken record's story")
    options = parser.parse_args()
    if options.records < 1 or options.faults < 0 or not options.lease > 0:
        parser.error("--records and --lease must be above 0, and --faults at least 0")
    return options


def overrides_for(options):
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "django_q", "workflows"]
    return {
        "INSTALLED_APPS": [*apps, "tests.chaos.app"],
        "MIDDLEWARE": [],
        "ROOT_URLCONF": None,
        # The faults seek out running jobs, so by bad luck a sound one can meet many.
        "WORKFLOWS": {"LEASE": options.lease, "MAX_CRASHES": 50},
    }


def main():
    options = parse()
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
    # So that the servers and the clusters, frozen ones too, are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The service shares this process with the operators, and must answer promptly.
    sys.setswitchinterval(0.001)
    with contextlib.ExitStack() as stack:
        if options.database == "sqlite":
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="workflows-chaos-"))
            postgres, url = None, f"sqlite:///{directory}/db.sqlite3"
        else:
            settings = {"track_commit_timestamp": True, "checkpoint_timeout": 30}
            postgres = stack.enter_context(Postgres(settings=settings))
            url = postgres.create_database("chaos")
        overrides = overrides_for(options)
        os.environ.update(django_environment(url, overrides))
        django.setup()
        logging.disable(logging.INFO)
        harness = import_module("tests.chaos.run")
        sabotage = f", without the {options.sabotage}" if options.sabotage else ""
        print(f"Seed {options.seed} on {options.database}, lease {options.lease:g} s{sabotage}\n")
        try:
            return 1 if harness.run(options, url, overrides, postgres) else 0
        except harness.Inconclusive as error:
            print(f"\nThis run proves nothing. {error}")
        except Exception:
            traceback.print_exc()
        return 2


if __name__ == "__main__":
    sys.exit(main())
