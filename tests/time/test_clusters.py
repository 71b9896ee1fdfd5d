import contextlib
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.db.models import Count
from django.utils import timezone
from django_fsm import TransitionNotAllowed

from tests.apps.timing.models import Bid, Fetch, Grain, Memo
from tests.support.cluster import wait_until
from tests.time.helpers import from_now, state
from tests.time.service import Service
from workflows.models import Failure, History, Job, Worker
from workflows.operations.pauses import pause, resume

pytestmark = pytest.mark.slow


def start(cluster, count, **options):
    clusters = [cluster(wait=False, **options) for _ in range(count)]
    for one in clusters:
        one.wait_until_ready()
    wait_until(lambda: Worker.objects.count() == 2 * count)
    return clusters


def fetch(service, **counts):
    Fetch.objects.bulk_create(
        Fetch(url=service.url, state=step) for step, count in counts.items() for _ in range(count)
    )


def remaining(**filters):
    return Fetch.objects.filter(**filters).exclude(state="done").count()


@pytest.mark.postgres
def test_of_a_timeout_and_a_transition_that_race_exactly_one_wins_on_each_record(cluster):
    start(cluster, 1)
    bids = Bid.objects.bulk_create(Bid() for _ in range(1000))

    def race(share):
        won = set()
        for bid in share:
            # The deadline's commit wakes a worker. The wait sweeps across that worker's commit.
            bid.closes = timezone.now()
            bid.save()
            if bid.pk % 50 == 0:
                wait_until(lambda bid=bid: state(bid) == "lapsed", interval=0.002)
            time.sleep(bid.pk % 25 * 0.0006)
            with contextlib.suppress(TransitionNotAllowed):
                bid.accept()
                won.add(bid.pk)
        connection.close()
        return won

    with ThreadPoolExecutor(2) as pool:
        won = set().union(*pool.map(race, [bids[:500], bids[500:]]))
    wait_until(lambda: not Job.objects.exists())
    print(f"The transition won {len(won)} of 1,000 races.")
    assert 0 < len(won) < 1000
    assert set(Bid.objects.values_list("pk", "state", "accepted", "state_version")) == {
        (bid.pk, "won" if bid.pk in won else "lapsed", bid.pk in won, 2) for bid in bids
    }
    moves = History.objects.exclude(triggered_by="initial").values_list("record")
    assert Counter(count for _, count in moves.annotate(Count("id")).order_by()) == {1: 1000}
    assert not Failure.objects.exists()


@pytest.mark.parametrize("kills", [0, 4])
def test_two_clusters_keep_to_a_steps_concurrency_and_rate(cluster, kills):
    clusters = start(cluster, 2, workflows={"LEASE": 2})
    with Service({"narrow": 0.15, "metered": 0.05}) as service:
        fetch(service, narrow=30, metered=30)
        for kill in range(kills):
            step = ("narrow", "metered")[kill % 2]
            wait_until(lambda kill=kill: len(service.arrivals["metered"]) > 8 * kill)
            fetch(service, **{step: 10})
            with contextlib.suppress(ProcessLookupError):
                os.kill(wait_until(lambda step=step: calling(clusters, step)), signal.SIGKILL)
        wait_until(lambda: not remaining(), timeout=90)
    calls = {step: len(times) for step, times in service.arrivals.items()}
    print(f"{calls}: peak {service.peak['narrow']}, {service.most_within('metered', 1)} a second")
    assert service.peak["narrow"] == 3
    assert 5 < service.most_within("metered", 1) <= 10
    assert service.attempts == {1}
    assert sum(calls.values()) > 100 if kills else calls == {"narrow": 30, "metered": 30}


def calling(clusters, step):
    """The pid of a live worker of these clusters that is in a call of this step, if one is."""
    jobs = Job.objects.filter(state=step, calling=True)
    pids = set(Worker.objects.filter(pk__in=jobs.values("worker")).values_list("pid", flat=True))
    return pids and next((pid for one in clusters for pid in one.worker_pids if pid in pids), None)


def test_held_back_and_paused_work_blocks_no_other_step(cluster):
    start(cluster, 1)
    pause(Fetch._workflow_graph, "metered", "default")
    with Service({"narrow": 60}) as service:
        fetch(service, narrow=100, metered=5, free=40)
        wait_until(lambda: remaining() == 105 and len(service.arrivals["narrow"]) == 3)
        assert not service.arrivals["metered"]
        resume(Fetch._workflow_graph, "metered", "default")
        wait_until(lambda: remaining() == 100)
    assert (service.attempts, len(service.arrivals["narrow"])) == ({1}, 3)


def test_a_huge_backlog_starves_neither_another_workflow_nor_due_timers(cluster):
    Grain.objects.bulk_create(Grain() for _ in range(20_000))
    stepping = Memo.objects.create(state="draft")
    timed = Memo.objects.create(state="dated", deadline=from_now(days=-1))
    cluster(wait=False)
    wait_until(lambda: (state(stepping), state(timed)) == ("dated", "expired"), timeout=60)
    last = History.objects.filter(model="timing.memo").last()
    assert History.objects.filter(transition="grind", id__lt=last.id).count() < 1000
