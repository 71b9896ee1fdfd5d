"""DBOS: one queued workflow a run, with a checkpoint for each step."""

import threading

from dbos import DBOS, run_dbos_database_migrations
from django.conf import settings
from django.db import connection

from benchmarks import work
from benchmarks.plain.models import Narrow, Wide

Record = Wide if work.KIND == "wide" else Narrow
PROCESSES = 2
URL = settings.SPEC.database.replace("postgres://", "postgresql://")


# These retries stay in memory, which is DBOS's default and its fastest way.
@DBOS.step(retries_allowed=work.KIND == "retry", interval_seconds=0, max_attempts=2)
def perform(key, step):
    work.on_key(Record, key, step)


@DBOS.workflow(name="run")
def run(key):
    for step in work.STEPS:
        perform(key, step)


def install():
    run_dbos_database_migrations(URL)


def enqueue(keys):
    """DBOS's SQL function joins the caller's transaction, and takes one round trip for all."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT dbos.enqueue_workflow('run', 'runs', ARRAY[to_json(key)])"
            " FROM unnest(%s::bigint[]) AS key",
            [keys],
        )


def serve(index):
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": URL,
            "executor_id": f"worker-{index}",
            "application_version": "1",
            "run_migrations": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()
    DBOS.register_queue("runs", **settings.SPEC.tuning)
    threading.Event().wait()


def finished():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'")
        return cursor.fetchone()[0]
