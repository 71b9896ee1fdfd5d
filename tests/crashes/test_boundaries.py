"""A worker is killed at each point of a job's life."""

import os
import signal
import time

import pytest
from django.db.models import F

from tests.apps.crashes import ledger
from tests.apps.crashes.models import Payment
from tests.crashes.watching import LEASE, assert_paid_once, begun
from tests.support.waiting import wait_until
from workflows.engine import leases
from workflows.models import Job, Worker

# How often `reserve` and `charge` then begin.
BOUNDARIES = {
    "reserve after the claim": (1, 1),
    "reserve before the commit": (2, 1),
    "reserve after the commit": (1, 1),
    "charge after the claim": (1, 1),
    "charge after the call": (1, 2),
    "charge after the journal": (1, 1),
    "charge before the commit": (1, 1),
    "charge after the commit": (1, 1),
}


def test_a_kill_at_any_boundary_advances_the_record_once(start, subtests):
    start(LEASE=1)
    for boundary, (reserves, charges) in BOUNDARIES.items():
        with subtests.test(boundary):
            ledger.set_flag(boundary)
            payment = Payment.objects.create()
            wait_until(lambda last=boundary: last in [d.boundary for d in ledger.read("deaths")])
            assert_paid_once(payment, reserves=reserves, charges=charges)


def test_a_step_killed_in_its_handler_runs_again_without_waiting_for_the_lease(start):
    start(LEASE=3600)
    payment = Payment.objects.create(plan={"reserve": ["wait", ""]})
    os.kill(begun(payment, "reserve").pid, signal.SIGKILL)
    assert_paid_once(payment, reserves=2)


def test_a_call_killed_in_its_handler_is_repeated_only_when_the_lease_has_lapsed(start):
    start()
    payment = Payment.objects.create(plan={"charge": ["wait", ""]})
    pid = begun(payment, "charge").pid
    last_beat = Worker.objects.get(pid=pid).heartbeat
    os.kill(pid, signal.SIGKILL)
    assert_paid_once(payment, charges=2)
    assert begun(payment, "charge", 2).at >= last_beat + LEASE


def test_when_a_whole_cluster_is_killed_another_takes_over_after_the_lease(start):
    doomed = start()
    payment = Payment.objects.create(plan={"charge": ["wait", ""]})
    worker = Worker.objects.filter(pid=begun(payment, "charge").pid)
    start()
    doomed.kill()
    last_beat = worker.get().heartbeat
    assert_paid_once(payment, charges=2)
    assert begun(payment, "charge", 2).at >= last_beat + LEASE


class TestHeartbeat:
    """The bound on a takeover, on a clock that the test turns."""

    @pytest.fixture
    def beat(self, transactional_db, monkeypatch):
        heartbeat, now = leases.Heartbeat("default"), [1000.0]
        monkeypatch.setattr(leases, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

        def beat_after(seconds):
            now[0] += seconds
            Worker.objects.update(heartbeat=F("heartbeat") - seconds)
            heartbeat.beat({})
            return Job.objects.get()

        Payment.objects.create()
        leases.register("default", 7, os.getpid())
        Job.objects.update(worker=7)
        return beat_after

    def test_a_job_is_free_within_the_lease_and_one_beat(self, beat):
        began, waited = time.monotonic(), 0
        while beat(leases.beat_interval()).worker:
            waited += leases.beat_interval()
            assert waited <= 15
        assert waited + leases.beat_interval() + time.monotonic() - began >= 15
        assert leases.beat_interval() <= 1
        assert (Job.objects.get().crashes, Job.objects.get().attempt) == (1, 1)

    def test_after_an_outage_every_worker_has_a_whole_lease_to_return(self, beat):
        beat(0)
        assert beat(600).worker == 7
        assert [beat(1).worker for _ in range(15)] == [7] * 14 + [None]
