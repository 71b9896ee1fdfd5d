"""What every workload needs: the engine, its workers, and proof that the work was done."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import psutil
from django.conf import settings
from django.db import connection, transaction
from django.db.models import Count, F

from benchmarks import work

SPEC = settings.SPEC
engine = import_module(f"benchmarks.engines.{SPEC.engine.replace('-', '_')}")
serve = engine.serve
PATIENCE = 30
BATCH = 2000


class WorkNotDoneError(Exception):
    pass


def expect(what, found, wanted):
    if found != wanted:
        raise WorkNotDoneError(f"{SPEC.engine}: {found} {what}, where there should be {wanted}")


def wait_for(what, count, wanted, pause=0.05):
    """Wait for as long as the count keeps rising."""
    seen, since = None, time.monotonic()
    while (found := count()) < wanted:
        if found != seen:
            seen, since = found, time.monotonic()
        elif time.monotonic() - since > PATIENCE:
            expect(what, found, wanted)
        time.sleep(pause)


def start_runs(count):
    for done in range(0, count, BATCH):
        with transaction.atomic():
            records = [engine.Record() for _ in range(min(BATCH, count - done))]
            engine.enqueue([record.pk for record in engine.Record.objects.bulk_create(records)])


def start_run():
    """Create a record and start its run. Returns its key and the time just before the commit."""
    with transaction.atomic():
        key = engine.Record.objects.create().pk
        engine.enqueue([key])
        return key, time.time()


def analyze():
    """Do what autovacuum soon would. Like it, leave empty tables alone: they mislead plans."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT relid::regclass FROM pg_stat_user_tables"
                " WHERE pg_relation_size(relid) BETWEEN 1 AND 20e6"
            )
            for (table,) in cursor.fetchall():
                cursor.execute(f"ANALYZE {table}")


def wait_for_calls(runs):
    wait_for("calls", work.call_count, runs * len(work.STEPS) * work.CALLS_A_STEP)


def verify(runs, earlier=0):
    """Every step was called as often as it should be, in order, and its writes are there."""
    wait_for_calls(runs)
    wait_for("finished runs", engine.finished, earlier + runs)
    expect("calls", work.call_count(), runs * len(work.STEPS) * work.CALLS_A_STEP)
    written = engine.Record.objects.filter(reserved__lte=F("charged"), charged__lte=F("shipped"))
    expect("records written in order", written.count(), earlier + runs)
    if work.KIND == "wide":
        expect("related rows", written.aggregate(n=Count("lines"))["n"], runs * len(work.STEPS))


def family(processes):
    return [each for top in processes for each in (top, *top.children(recursive=True))]


@contextmanager
def workers(database=SPEC.database):
    """Run the engine's worker processes. Yields a function that lists them and their children."""
    environment = replace(SPEC, database=database).environment()
    launched = [
        psutil.Popen(
            [sys.executable, "-m", "benchmarks.trial", "harness:serve", json.dumps({"index": i})],
            env=environment,
        )
        for i in range(engine.PROCESSES)
    ]
    with ExitStack() as stack:
        stack.callback(_kill, launched)
        if SPEC.profile:
            stack.enter_context(_profiled(launched[0].pid))
        yield lambda: family(launched)


def _kill(launched):
    """The database is thrown away next, so there is no reason to wait for a clean stop."""
    for process in family(launched):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for process in launched:
        process.wait()


@contextmanager
def _profiled(pid):
    # Attaching before the cluster has forked would fill the profile with imports.
    wait_for("worker processes", lambda: len(psutil.Process(pid).children(recursive=True)), 3)
    spy = Path(sys.executable).with_name("py-spy")
    options = ["--subprocesses", "--nonblocking", "--rate=250", "--format=raw"]
    with subprocess.Popen([spy, "record", *options, f"--pid={pid}", "-o", SPEC.profile]) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)
