"""What a cluster costs while it has nothing to do, and what it keeps after a long time busy."""

import bisect
import statistics
import time
from contextlib import suppress

import psycopg
from django.db import connection

from benchmarks import harness, work
from benchmarks.harness import SPEC
from benchmarks.proxy import Proxy

SETTLE = 1.5
SOAK_BACKLOG = 2000


def _cpu_seconds(pids):
    """Each process's CPU clock, numbered as Linux does: /proc counts only in steps of 10 ms."""
    seconds = {}
    for pid in pids:
        with suppress(OSError):
            seconds[pid] = time.clock_gettime(~pid << 3 | 2)
    return seconds


def _backends():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        return [pid for (pid,) in cursor.fetchall()]


def idle(seconds):
    """The cluster's processes and the backends that serve them, after one run has gone through."""
    proxy = Proxy(SPEC.database)
    with harness.workers(proxy.url) as processes:

        def cpu():
            return _cpu_seconds([each.pid for each in processes()] + _backends())

        harness.start_run()
        harness.verify(1)
        time.sleep(SETTLE)
        before, queries, began = cpu(), proxy.queries, time.monotonic()
        time.sleep(seconds * max(1, SPEC.scale))
        after, queries, elapsed = cpu(), proxy.queries - queries, time.monotonic() - began
    used = sum(spent - before.get(pid, 0) for pid, spent in after.items())
    return {"% of a core": 100 * used / elapsed, "queries/s": queries / elapsed}


def soak(minutes):
    """Six equal parts: warm-up, before, two with an old transaction open, recovery, after."""
    started, parts = 0, []
    with harness.workers() as processes, psycopg.connect(SPEC.database) as old:
        old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        for part in range(6):
            if part == 2:
                old.execute("SELECT txid_current()")
            elif part == 4:
                old.rollback()
            began, memory = time.time(), []
            while time.time() < began + minutes * 10:
                if started - work.call_count() / len(work.STEPS) < SOAK_BACKLOG:
                    harness.start_runs(SOAK_BACKLOG // 4)
                    started += SOAK_BACKLOG // 4
                else:
                    time.sleep(0.25)
                memory.append(sum(each.memory_info().rss for each in processes()))
            parts.append((began, time.time(), statistics.median(memory)))
        harness.verify(started)
    times = [moment for moment, _ in work.calls()]
    rates = [(bisect.bisect(times, b) - bisect.bisect(times, a)) / (b - a) for a, b, _ in parts]
    return {
        "steps/s before": rates[1],
        "% while held": 100 * rates[3] / rates[1],
        "% afterwards": 100 * rates[5] / rates[1],
        "% more memory": 100 * (parts[5][2] / parts[1][2] - 1),
    }
