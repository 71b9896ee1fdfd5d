"""Absurd: one task a run, with a checkpoint for each step."""

import json
import threading
from functools import partial

import absurdctl
from absurd_sdk import Absurd
from django.conf import settings
from django.db import connection

from benchmarks import work
from benchmarks.plain.models import Narrow, Wide

Record = Wide if work.KIND == "wide" else Narrow
PROCESSES = 2
# The attempts belong to the task, so three steps that each fail once need four.
OPTIONS = json.dumps({"max_attempts": 4, "retry_strategy": {"kind": "fixed", "base_seconds": 0}})


def run(key, ctx):
    for step in work.STEPS:
        ctx.step(step, partial(work.on_key, Record, key, step))


def install():
    with connection.cursor() as cursor:
        cursor.execute(absurdctl.BUNDLED_SCHEMA_SQL)
    Absurd(settings.SPEC.database).create_queue()


def enqueue(keys):
    """The SDK's `spawn` calls this function, but once a round trip."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT absurd.spawn_task('default', 'run', to_jsonb(key), %s::jsonb)"
            " FROM unnest(%s::bigint[]) AS key",
            [OPTIONS, keys],
        )


def serve(index):
    """A client a thread: the threads of one client would queue for its single connection."""
    options = dict(settings.SPEC.tuning)
    for _ in range(options.pop("clients")):
        client = Absurd(settings.SPEC.database)
        client.register_task("run")(run)
        threading.Thread(target=client.start_worker, kwargs=options, daemon=True).start()
    threading.Event().wait()


def finished():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM absurd.t_default WHERE state = 'completed'")
        return cursor.fetchone()[0]
