"""The cluster heals, stops cleanly, and shares its workers with the project's own tasks."""

import os
import signal

import pytest
from django_q.models import OrmQ, Success
from django_q.tasks import async_task

from tests.apps.crashes import ledger
from tests.apps.crashes.models import Payment
from tests.crashes.watching import assert_paid_once, begun, keeper_pid, run_task
from tests.support.cluster import manage
from tests.support.servers import Redis
from tests.support.waiting import wait_until
from workflows.models import Job, Worker

TASK = "tests.apps.crashes.acts.task"


def test_the_cluster_goes_on_after_any_of_its_children_is_killed(start, subtests):
    cluster = start(workers=2)
    victims = {
        "workers": lambda: len(pids := cluster.worker_pids) == 2 and pids,
        "pusher": lambda: (pid := cluster.pusher_pid) and [pid],
        "monitor": lambda: (pid := cluster.monitor_pid) and [pid],
        "keeper": lambda: (pid := keeper_pid(cluster)) and [pid],
    }
    for name, find in victims.items():
        with subtests.test(name):
            killed = wait_until(find)
            for pid in killed:
                os.kill(pid, signal.SIGKILL)
            wait_until(lambda find=find, old=killed: not set(find() or old) & set(old))
            run_task(name, task_name=name)
            wait_until(Success.objects.filter(name=name).exists)
            assert_paid_once(Payment.objects.create())
    beat = max(Worker.objects.values_list("heartbeat", flat=True))
    wait_until(lambda: Worker.objects.filter(heartbeat__gt=beat).count() == 2)
    assert cluster.stop() == 0


@pytest.mark.parametrize("victim", ["sentinel_pid", "pid"])
def test_without_its_sentinel_or_parent_a_cluster_finishes_its_calls_and_exits(start, victim):
    cluster = start()
    payment = Payment.objects.create(plan={"charge": ["wait"]})
    begun(payment, "charge")
    pusher = cluster.pusher_pid
    os.kill(getattr(cluster, victim), signal.SIGKILL)
    wait_until(lambda: pusher not in cluster.pids)
    ledger.set_flag("go")
    wait_until(lambda: not cluster.pids)
    assert_paid_once(payment)
    if victim == "sentinel_pid":
        cluster.start()
        run_task("after the restart")


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["main process", "every process"])
def test_sigterm_finishes_what_is_in_flight_and_leaves_nothing_claimed(start, send):
    cluster = start()
    calling = Payment.objects.create(plan={"charge": ["wait:reply"]})
    begun(calling, "charge")
    stepping = Payment.objects.create(plan={"reserve": ["wait"]})
    begun(stepping, "reserve")
    send(cluster.pid, signal.SIGTERM)
    wait_until(lambda: "stopping cluster processes" in cluster.log)
    ledger.set_flag("go")
    wait_until(lambda: "stopped doing work" in cluster.log)
    assert cluster.running
    ledger.set_flag("reply")
    assert cluster.process.wait(60) == 0
    assert_paid_once(calling)
    assert stepping.booking_set.count() == 1
    assert not Job.objects.exclude(worker=None, crashes=0).exists()
    assert not cluster.pids
    assert not Worker.objects.exists()


def test_a_stop_runs_the_fetched_tasks_though_their_worker_is_recycled(start):
    for number in range(4):
        async_task(TASK, f"task {number}", "wait")
    cluster = start(recycle=1, queue_limit=1, bulk=4)
    wait_until(lambda: any(ledger.read(f"task {number}") for number in range(4)))
    cluster.process.terminate()
    wait_until(lambda: "stopping" in cluster.log)
    ledger.set_flag("go")
    assert cluster.process.wait(60) == 0
    assert Success.objects.count() == 4


def test_a_worker_that_is_replaced_finishes_its_calls_beside_its_successor(start, subtests):
    cluster = start(recycle=2, timeout=1)
    dismissals = {
        "recycled": lambda pid: [run_task("first"), run_task("second")],
        "timed out": lambda pid: run_task("slow", "sleep:3600"),
        "terminated": lambda pid: os.kill(pid, signal.SIGTERM),
    }
    for how, dismiss in dismissals.items():
        with subtests.test(how):
            payment = Payment.objects.create(plan={"charge": [f"wait:{how}"]})
            leaver = begun(payment, "charge").pid
            dismiss(leaver)
            wait_until(lambda: len(cluster.worker_pids) == 2)
            assert_paid_once(Payment.objects.create())
            ledger.set_flag(how)
            assert_paid_once(payment)
            wait_until(lambda leaver=leaver: leaver not in cluster.pids)


def test_a_task_that_has_to_be_killed_is_a_crash_for_the_calls_beside_it(start):
    start(timeout=1, LEASE=1)
    payment = Payment.objects.create(plan={"charge": ["wait", ""]})
    begun(payment, "charge")
    run_task("stuck", "hog")
    assert_paid_once(payment, charges=2)


def test_jobs_do_not_count_toward_recycling_and_tasks_do_not_wait_for_a_backlog(start):
    Payment.objects.bulk_create(Payment(plan={"reserve": ["sleep:0.05"]}) for _ in range(2000))
    cluster = start(recycle=3)
    wait_until(lambda: Payment.objects.filter(state="paid").count() > 5)
    workers = cluster.worker_pids
    # Counted in steps, of which at most 20 fit in a second.
    for name in ("first", "second"):
        async_task(TASK, name)
        before = Payment.objects.exclude(state="reserve").count()
        began = wait_until(lambda name=name: ledger.read(name))[0]
        started = Payment.objects.exclude(state="reserve").order_by("pk")[before:]
        assert sum(ledger.runs(one, "reserve")[0].at < began.at for one in started) <= 60
    assert cluster.worker_pids == workers


def test_runs_finish_though_the_queue_is_purged_and_the_secret_key_rotated(start):
    payments = [Payment.objects.create(plan={"charge": ["wait"]}) for _ in range(3)]
    async_task(TASK, "signed with the old key")
    start(settings={"SECRET_KEY": "a new secret key"})
    begun(payments[0], "charge")
    wait_until(lambda: not OrmQ.objects.exists())
    assert not ledger.read("signed with the old key")
    OrmQ.objects.all().delete()
    ledger.set_flag("go")
    for payment in payments:
        assert_paid_once(payment)


def test_on_a_redis_broker_runs_go_on_while_it_is_down_and_tasks_when_it_is_back(start):
    with Redis() as redis:
        broker = {"orm": None, "redis": redis.url()}
        cluster = start(**broker)
        redis.stop()
        wait_until(lambda: "The broker cannot be reached" in cluster.log, 60)
        assert_paid_once(Payment.objects.create())
        redis.start()
        code = f"from django_q.tasks import async_task; async_task({TASK!r}, 'by redis')"
        manage("shell", "--command", code, settings={"Q_CLUSTER": broker})
        wait_until(lambda: ledger.read("by redis"))
        assert cluster.log.count("The broker cannot be reached") == 1
        assert cluster.stop() == 0
