"""Processes that are stopped, and so keep their locks."""

import os
import signal

import pytest
from django.db import connection

from tests.apps.crashes import ledger
from tests.apps.crashes.models import Payment
from tests.crashes.watching import assert_paid_once, begun, freeze, keeper_pid, run_task, thaw
from tests.support.waiting import wait_until
from workflows.models import Worker


def test_a_frozen_worker_is_reclaimed_with_its_locks(start):
    cluster = start()
    payment = Payment.objects.create(plan={"reserve": ["wait", ""]})
    frozen = begun(payment, "reserve").pid
    os.kill(frozen, signal.SIGSTOP)
    assert_paid_once(payment, reserves=2)
    wait_until(lambda: frozen not in cluster.pids)


@pytest.mark.parametrize("route", ["direct", pytest.param("pooled", marks=pytest.mark.postgres)])
def test_a_frozen_cluster_is_reclaimed_and_moves_nothing_when_it_resumes(start, request, route):
    url = request.getfixturevalue("pooled_url") if route == "pooled" else None
    sleeper = start(url)
    calling = Payment.objects.create(plan={"charge": ["wait", ""]})
    begun(calling, "charge")
    locking = Payment.objects.create(plan={"reserve": ["wait", ""]})
    begun(locking, "reserve")
    freeze(sleeper)
    relief = start(url)
    assert_paid_once(calling, charges=2)
    assert_paid_once(locking, reserves=2)
    relief.stop()

    ledger.set_flag("go")
    thaw(sleeper)
    assert_paid_once(Payment.objects.create(), reserves=None, charges=None)
    if connection.vendor == "postgresql":
        wait_until(calling.workflow.history.filter(triggered_by="ignored").exists)
    assert sleeper.stop() == 0
    assert_paid_once(locking, reserves=2)
    moves = calling.workflow.history.exclude(triggered_by="ignored")
    assert [move.to_state for move in moves] == ["reserve", "charge", "paid"]
    assert not calling.workflow.failures.exists()


def test_a_frozen_keeper_pusher_or_monitor_is_replaced(start):
    cluster = start()
    payment = Payment.objects.create(plan={"charge": ["wait"]})
    begun(payment, "charge")
    frozen = {wait_until(lambda: keeper_pid(cluster)), cluster.pusher_pid, cluster.monitor_pid}
    # On SQLite each may be caught with the write lock, so only read until they are gone.
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not frozen & set(cluster.pids))
    run_task("afterwards")
    ledger.set_flag("go")
    assert_paid_once(payment)
    assert Worker.objects.count() == 1
