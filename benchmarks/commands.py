"""Time and peak memory of each `manage.py workflows` action, on a small table and a large one.

    python -m benchmarks.commands [--records 1000000] [--finished 5000000]

It needs the development environment and PostgreSQL's programs. It exits with 1 if an action's
memory grows with the table. This module is also the settings of the processes that it starts.
"""

import argparse
import os
import subprocess
import sys
import time

import dj_database_url
import psycopg

from tests.support.servers import Postgres

SECRET_KEY = "only-for-the-benchmark"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django_q",
    "workflows",
    "tests.apps.depot",
]
DATABASES = {"default": dj_database_url.config(default="postgres://")}
Q_CLUSTER = {
    "orm": "default",
    "broker_class": "workflows.broker.Broker",
    "timeout": 60,
    "retry": 120,
}

# The small table already fills the largest page that any action reads, twice over.
SMALL = 25_000
MOST_GROWTH = 1.2

STORE = """
    INSERT INTO depot_hamper (state, state_version, state_entered_at, region, weight, fragile, held)
    SELECT '{state}', {version}, {entered}, 'north', 1, FALSE, FALSE
    FROM generate_series(1, {count})
"""
FAIL = """
    TRUNCATE workflows_job;
    UPDATE depot_hamper SET state = 'failed', state_version = state_version + 1;
    INSERT INTO workflows_failure (
        model, record, kind, state, step, exception, message, fingerprint, outcome_unknown,
        attempts, opened_at, retry_to, lane, "key", data, traceback
    )
    SELECT 'depot.hamper', id, 'review', 'failed', 'weigh', 'builtins.OSError', 'No scale.', 'f',
        FALSE, 1, now(), 'weigh', 'depot.hamper/weigh', '', '', ''
    FROM depot_hamper
"""
FINISH = "TRUNCATE workflows_job; UPDATE depot_hamper SET state = 'collected'"
# Each action, after the SQL that sets its scene, and what it must then have said.
SCRIPT = [
    (None, "adopt hamper --dry-run", "{count:,} records to start"),
    (None, "adopt hamper --yes", "Started {count:,} records"),
    (None, "pause hamper weigh", "Paused"),
    (None, "status", "weigh"),
    (None, "resume hamper weigh", "Resumed"),
    (None, "check", "match the code"),
    (None, "graph hamper --format svg", "<svg"),
    (FAIL, "retry --dry-run", "{count:,} open failures"),
    (None, "retry --yes", "Retried {count:,} records"),
    (FINISH, "prune --older-than 0s", "Pruned {count:,} runs"),
    (FAIL, "abandon --yes", "Abandoned {count:,} records"),
]
TIME_HEALTH = """
import os, statistics, timeit
from tests.apps.depot.models import Hamper
from workflows.engine import strays
from workflows.engine.leases import register
from workflows.operations import health
def look():
    health.pulse("default"), health.of_workflow(Hamper.objects.all())
def sweep():
    strays.sweep("default")
for work in (look, sweep):
    register("default", 1 + (work is sweep), os.getpid())
    print(f"{statistics.median(timeit.repeat(work, number=1, repeat=9)) * 1000:.0f} ms")
"""


class Database:
    def __init__(self, postgres, name):
        postgres.create_database(name)
        self.url = postgres.url(name)
        self.manage("migrate", "--run-syncdb")

    def sql(self, text):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(text)
            connection.execute("VACUUM ANALYZE")

    def store(self, count, state="", version=0):
        entered = "now()" if version else "NULL"
        self.sql(STORE.format(count=count, state=state, version=version, entered=entered))

    def manage(self, *arguments):
        """What it printed, its seconds, and its peak resident memory in MB."""
        settings = {"DJANGO_SETTINGS_MODULE": "benchmarks.commands", "DATABASE_URL": self.url}
        command, began = [sys.executable, "-m", "django", *arguments], time.perf_counter()
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as child:
            out = child.stdout.read().decode()
            _pid, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(arguments)} failed:\n{out}")
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return out, time.perf_counter() - began, megabytes


def measure(database, count):
    database.store(count)
    for scene, action, expected in SCRIPT:
        if scene:
            database.sql(scene)
        out, seconds, megabytes = database.manage("workflows", *action.split())
        if expected.format(count=count) not in out:
            raise SystemExit(f"{action} did not do its work:\n{out}")
        yield action, seconds, megabytes


def time_health(database, finished):
    database.store(finished, "collected", 4)
    database.store(SMALL)
    database.manage("workflows", "adopt", "hamper", "--yes")
    database.sql("SELECT")
    look, sweep = database.manage("shell", "-v0", "-c", TIME_HEALTH)[0].splitlines()
    print(f"With {finished:,} finished and {SMALL:,} running: health {look}, idle sweep {sweep}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=1_000_000, help="0 skips the actions")
    parser.add_argument("--finished", type=int, default=5_000_000, help="0 skips health")
    options, grown = parser.parse_args(), []
    with Postgres() as postgres:
        if options.finished:
            time_health(Database(postgres, "finished"), options.finished)
        if not options.records:
            return
        small = {action: mb for action, _, mb in measure(Database(postgres, "small"), SMALL)}
        print(f"| Action | Seconds | Peak MB | Peak MB on {SMALL:,} |\n|---|---|---|---|")
        for action, seconds, mb in measure(Database(postgres, "large"), options.records):
            print(f"| `{action}` | {seconds:,.1f} | {mb:.0f} | {small[action]:.0f} |", flush=True)
            if mb > small[action] * MOST_GROWTH:
                grown.append(action)
    if grown:
        raise SystemExit(f"Memory grew with the table: {', '.join(grown)}")


if __name__ == "__main__":
    main()
