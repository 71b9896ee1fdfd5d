"""No engine: the steps' own writes, and nothing to make the runs durable."""

import psycopg
from django.conf import settings
from django.db import connection, transaction

from benchmarks import work
from benchmarks.plain.models import Narrow, Wide

Record = Wide if work.KIND == "wide" else Narrow
# For latency: one process, which hears of each record and commits a claim before its first step.
LISTENS = settings.SPEC.tuning.get("listen")
PROCESSES = 1 if LISTENS else 2


def install():
    pass


def enqueue(keys):
    if LISTENS:
        transaction.on_commit(lambda: _sql("SELECT pg_notify('runs', %s)", str(*keys)))


def _sql(statement, *values):
    connection.connection.prepare_threshold = 0
    psycopg.Cursor(connection.connection).execute(statement, values)


def _run(key):
    for step in work.STEPS:
        work.on_key(Record, key, step)


def serve(index):
    keys = list(Record.objects.order_by("pk").values_list("pk", flat=True))
    if LISTENS:
        _sql("LISTEN runs")
    for key in keys[index::PROCESSES]:
        _run(key)
    while LISTENS:
        (notice,) = connection.connection.notifies(stop_after=1)
        _sql(f"UPDATE {Record._meta.db_table} SET reserved = 0 WHERE id = %s", int(notice.payload))
        _run(int(notice.payload))


def finished():
    return Record.objects.filter(shipped__isnull=False).count()
