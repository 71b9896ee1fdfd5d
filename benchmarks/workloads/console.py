"""What `benchmarks.console` measures, once Django is set up."""

import logging
import os
import re
import statistics
import time
import tracemalloc
from contextlib import contextmanager

import psutil
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection
from django.db.models import Max
from django.test import Client
from django.test.utils import CaptureQueriesContext

from tests.apps.console.models import Parcel
from tests.support.cluster import LOGGING, Cluster
from workflows.models import Execution, Failure, History, Job
from workflows.operations import batches, parts, pauses
from workflows.operations.applying import Instruction
from workflows.operations.selection import Selection
from workflows.testing import advance

RECORDS, FAILURES, GROUPS = 5_000_000, 50_000, 40
PAGE_MS, ACCEPT_MS, APPLIED_A_SECOND = 300, 1000, 2000
INBOX = "/admin/workflows/failure/"
TABLES = (Parcel, History, Execution, Failure)
# No line in the log for each move.
QUIET = {**LOGGING, "loggers": {"workflows": {"level": "WARNING"}}}


def run(options):
    """Returns 1 if a target was missed."""
    logging.disable(logging.CRITICAL)
    failures = max(round(FAILURES * options.scale), 200)
    call_command("migrate", run_syncdb=True, verbosity=0)
    if not Parcel.objects.exists():
        _add_finished(round(RECORDS * options.scale) - failures)
    _add_failed(failures)
    print(f"{Parcel.objects.count():,} records, {Failure.objects.count():,} open failures")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start\n")
    met = []
    if options.only != "retry":
        met += _pages(options.rounds)
    if options.only != "pages":
        for paused in (True, False):
            _add_failed(failures)
            met += _retry_all(paused=paused)
    print(f"\nLoad {os.getloadavg()[0]:.1f} at the end. {sum(met)} of {len(met)} targets met.")
    return int(not all(met))


def _add_finished(count):
    original = Parcel.objects.create()
    advance(0)
    original.release()
    with _without_indexes():
        _multiply(original, count - 1, days=(30, 0.5))


def _add_failed(count):
    if (missing := count - Failure.objects.count()) <= 0:
        return
    pauses.resume(Parcel._workflow_graph, "book", "default")
    Job.objects.all().delete()
    original = Parcel.objects.create(trouble="No answer from the carrier in 30 s")
    advance(3600)
    _multiply(original, missing - 1, days=(0.5, 0))


def _multiply(original, copies, days):
    """Copies a real run in SQL, spread evenly over time: millions of real ones take too long."""
    key = f"{original.pk} + n"
    changed = {
        "record": f"({key})::text",
        "depot": "CASE n % 2 WHEN 0 THEN 'north' ELSE 'south' END",
        # Half are in one group.
        "fingerprint": f"CASE WHEN n % 4 < 2 THEN fingerprint ELSE 'group' || n % {GROUPS} END",
        "trouble": "''",
    }
    when = f"now() - interval '1 day' * ({days[0]} - {days[0] - days[1]} * n / {copies + 1})"
    changed |= dict.fromkeys(["occurred_at", "opened_at", "created_at", "state_entered_at"], when)
    with connection.cursor() as cursor:
        for model in TABLES:
            table, own = model._meta.db_table, model is Parcel
            columns = [
                field.column for field in model._meta.concrete_fields if not field.primary_key
            ]
            values = {f'"{name}"': changed.get(name, f'"{name}"') for name in columns}
            values |= {"id": key} if own else {}
            where = f"id = {original.pk}" if own else f"record = '{original.pk}'"
            cursor.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table} WHERE {where}")
            cursor.execute(
                f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
                f" FROM generate_series(1, {copies}) AS n,"
                f" LATERAL (SELECT * FROM original WHERE n > 0 ORDER BY id OFFSET 0) AS original"
            )
            cursor.execute("DROP TABLE original")
            cursor.execute(f"VACUUM ANALYZE {table}")
        sequence = f"pg_get_serial_sequence('{Parcel._meta.db_table}', 'id')"
        cursor.execute(f"SELECT setval({sequence}, {original.pk + copies})")


@contextmanager
def _without_indexes():
    """Building an index afterwards is several times quicker than filling it."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT indexname, indexdef FROM pg_indexes"
            " WHERE tablename = ANY(%s) AND indexdef NOT LIKE 'CREATE UNIQUE%%'",
            [[model._meta.db_table for model in TABLES]],
        )
        indexes = cursor.fetchall()
        for name, _definition in indexes:
            cursor.execute(f'DROP INDEX "{name}"')
        yield
        cursor.execute("SET maintenance_work_mem = '512MB'")
        for _name, definition in indexes:
            cursor.execute(definition)


def _client(name):
    user, _new = User.objects.get_or_create(username=name, is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__endswith="_parcel"))
    client = Client(HTTP_HOST="localhost")
    client.force_login(user)
    return client


def _pages(rounds):
    failure = Failure.objects.filter(record=Parcel.objects.filter(depot="south").last().pk).get()
    largest = Failure.objects.order_by("id").first().fingerprint
    one = parts.of_failures([Selection(search=failure.record).failures("default")])
    batch = batches.start(Instruction("retry"), one)
    batches.stop(batch)
    record = f"/admin/console/parcel/{failure.record}"
    addresses = {
        "admin index": "/admin/",
        "inbox": INBOX,
        "inbox, searched": f"{INBOX}?q=carrier",
        "largest group": f"{INBOX}?workflow=console.parcel&step=book&fingerprint={largest}",
        "records, page 400": f"{INBOX}?view=records&page=400",
        "confirm retry of all": f"{INBOX}bulk/?action=retry",
        "confirm abandon of all": f"{INBOX}bulk/?action=abandon",
        "bulk actions": f"{INBOX}batches/",
        "overview": f"{INBOX}overview/",
        "overview of one": f"{INBOX}overview/console.parcel/",
        "overview of one, a week": f"{INBOX}overview/console.parcel/?range=week",
        "changelist": "/admin/console/parcel/",
        "changelist, failed": "/admin/console/parcel/?workflow_status=failed",
        "changelist, completed": "/admin/console/parcel/?workflow_status=completed",
        "changelist, one state": "/admin/console/parcel/?workflow_state=review",
        "record": f"{record}/change/",
        "record, abandon": f"{record}/workflow/abandon/act/",
    }
    clients, met = [_client("operator"), _client("south-operator")], []
    print(f"{'':26}{'sees every row':>28}{'sees half of the rows':>28}")
    print(f"{'page':26}" + f"{'median ms':>11}{'best':>8}{'queries':>9}" * 2)
    for name, address in addresses.items():
        line = f"{name:26}"
        for client in clients:
            with CaptureQueriesContext(connection) as queries:
                _get(client, address)
            count, times = len(queries), [_timed(_get, client, address)[0] for _ in range(rounds)]
            met.append(statistics.median(times) < PAGE_MS)
            line += f"{statistics.median(times):11.0f}{min(times):8.0f}{count:9}"
        print(line, flush=True)
    return met


def _get(client, address):
    response = client.get(address)
    if response.status_code != 200:
        raise RuntimeError(f"{address} answered {response.status_code}.")
    return response


def _timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return 1000 * (time.perf_counter() - started), result


def _retry_all(*, paused):
    """With the step paused, the workers only apply the retry. Otherwise they also run the step."""
    client, address = _client("operator"), f"{INBOX}bulk/"
    total, newest = Failure.objects.count(), History.objects.aggregate(id=Max("id"))["id"]
    page = _get(client, f"{address}?action=retry").content.decode()
    answer = {"action": "retry", "ticket": re.search(r'name="ticket" value="(.*?)"', page)[1]}
    tracemalloc.start()
    client.post(address, answer)
    request_mb = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    batches.stop(batches.running()[0].batch.pk)
    if paused:
        pauses.pause(Parcel._workflow_graph, "book", "default")
    with Cluster(settings={"LOGGING": QUIET}) as cluster:
        workers = [psutil.Process(pid) for pid in cluster.worker_pids]
        accept_ms, _response = _timed(client.post, address, answer)
        batch, memory = batches.recent(1)[0].batch.pk, []
        started = time.perf_counter()
        while (progress := batches.progress(batch)).running:
            memory.append(max(worker.memory_info().rss for worker in workers) / 2**20)
            time.sleep(0.1)
        rate = total / (time.perf_counter() - started)
        cpu = sum(sum(worker.cpu_times()[:2]) for worker in workers)
    retried = History.objects.filter(id__gt=newest, transition="retry").count()
    if not progress.tally.done == retried == total:
        raise RuntimeError(f"Of {total}, {progress.tally.done} count as done and {retried} were.")
    early = memory[len(memory) // 10]
    print(
        f"\nRetry of {total:,}, the step {'paused' if paused else 'running'}, "
        f"load {os.getloadavg()[0]:.1f}\n"
        f"  accepted in {accept_ms:.0f} ms, with at most {request_mb:.1f} MB allocated\n"
        f"  applied at {rate:,.0f} a second, in {cpu:.1f} s of the workers' CPU time\n"
        f"  a worker held {early:.0f} MB a tenth of the way in, and {max(memory):.0f} MB at most",
        flush=True,
    )
    return [accept_ms < ACCEPT_MS, rate >= APPLIED_A_SECOND]
