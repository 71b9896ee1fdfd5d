"""Ways to wait for a cluster, and to judge what it did."""

import os
import signal

from django.db import connection
from django_q.tasks import async_task

from tests.apps.crashes import ledger
from tests.support.runs import fresh, path
from tests.support.waiting import wait_until

LEASE = 2
PAID = [("reserve", "initial"), ("charge", "automatic"), ("paid", "automatic")]


def begun(record, handler, times=1):
    """Waits until the handler has begun that often, and returns that run."""
    wait_until(lambda: len(ledger.runs(record, handler)) >= times, 60)
    return ledger.runs(record, handler)[times - 1]


def settled(record):
    """Waits until the record has no work left, and returns it as it then is."""
    wait_until(lambda: not record.workflow.jobs.exists(), 60)
    return fresh(record)


def assert_paid_once(payment, *, reserves=1, charges=1):
    """One booking and one history, however often the handlers began, and all under one key."""
    payment = settled(payment)
    assert path(payment) == PAID, payment.workflow.error
    assert (payment.receipt, payment.state_version) == ("ch_1", 3)
    assert payment.booking_set.count() == 1
    assert not payment.workflow.failures.exists()
    for handler, times in (("reserve", reserves), ("charge", charges)):
        runs = ledger.runs(payment, handler)
        assert times is None or len(runs) == times, handler
        assert {(run.key, run.attempt) for run in runs} == {(runs[0].key, 1)}


def run_task(name, *acts, **options):
    """Queues one of the project's own tasks, waits until it begins, and returns that run."""
    async_task("tests.apps.crashes.acts.task", name, *acts, **options)
    return wait_until(lambda: ledger.read(name), 60)[0]


def backends(condition="TRUE"):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_clear_snapshot()")
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            f"AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND {condition}"
        )
        return cursor.fetchone()[0]


def keeper_pid(cluster):
    known = {cluster.pid, cluster.sentinel_pid, cluster.pusher_pid, cluster.monitor_pid}
    others = set(cluster.pids) - known - set(cluster.worker_pids)
    return others.pop() if len(others) == 1 else None


def freeze(cluster):
    os.killpg(cluster.pid, signal.SIGSTOP)


def thaw(cluster):
    os.killpg(cluster.pid, signal.SIGCONT)
