"""What `workflows.broker` relies on inside django-q2, and the parts that it puts in there."""

import inspect
import multiprocessing
import os
import signal
import threading
import time
from unittest import mock

import pytest
from django_q.cluster import Sentinel, get_mp_context
from django_q.conf import Conf
from django_q.monitor import monitor
from django_q.pusher import pusher
from django_q.status import Stat
from django_q.worker import worker

from tests.support.waiting import wait_until
from workflows.broker import Broker
from workflows.broker.sentinel import SupervisedSentinel
from workflows.broker.shifts import RECYCLED, TIMED_OUT
from workflows.broker.sturdy import ProcessLock, SturdyQueue, shared_value

fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Scripted:
    """A queue with nothing but `get` and `put`."""

    def __init__(self, *items):
        self.items = list(items)

    def get(self):
        return self.items.pop(0)

    def put(self, item):
        self.items.append(item)


@pytest.fixture(autouse=True)
def _keep_signal_handlers():
    kept = {one: signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)}
    yield
    for number, handler in kept.items():
        signal.signal(number, handler)


def unstarted_sentinel(broker):
    return Sentinel(fork.Event(), fork.Event(), "id", broker, start=False)


def test_processes_are_forked():
    assert get_mp_context().get_start_method() == "fork"


def test_a_sentinel_pings_its_broker_before_it_starts_anything(db):
    class ProjectsBroker(Broker):
        def ping(self):
            return super().ping()

    sentinel = unstarted_sentinel(ProjectsBroker())
    stock = {"task_queue", "result_queue", "event_out", "pool", "pool_size", "parent_pid"}
    assert stock | {"timeout", "stop_event", "pusher", "monitor", "pid"} <= vars(sentinel).keys()
    with mock.patch.multiple(SupervisedSentinel, spawn_cluster=mock.DEFAULT, guard=mock.DEFAULT):
        sentinel.start()
    assert type(sentinel) is SupervisedSentinel


def test_each_method_that_is_overridden_exists_with_the_same_parameters():
    for name in ("spawn_process", "spawn_worker", "reincarnate", "guard", "status", "stop"):
        ours, theirs = (getattr(kind, name) for kind in (SupervisedSentinel, Sentinel))
        assert list(inspect.signature(ours).parameters) == list(
            inspect.signature(theirs).parameters
        )


def test_each_cycle_of_the_guard_asks_for_the_status(db):
    sentinel = unstarted_sentinel(Broker())
    with mock.patch.object(sentinel, "status") as status:
        Stat(sentinel)
    status.assert_called_once()
    assert "Stat(self).save()" in inspect.getsource(Sentinel.guard).partition("while True")[2]


@pytest.mark.parametrize(
    ("func", "argument", "recycle", "reading"),
    [(abs, 1, 500, -1), (abs, 1, 1, RECYCLED), (time.sleep, 60, 500, TIMED_OUT)],
)
def test_a_worker_only_calls_get_and_put_and_its_timer_says_why_it_left(
    monkeypatch, func, argument, recycle, reading
):
    monkeypatch.setattr(Conf, "RECYCLE", recycle)
    task = {"func": func, "name": "task", "args": [argument], "kwargs": {}, "sync": False}
    monkeypatch.setattr("django_q.worker.close_old_django_connections", lambda: None)
    results, timer = Scripted(), shared_value("f", -1)
    worker(Scripted(task, "STOP"), results, timer, 1)
    assert (len(results.items), timer.value) == (1, reading)


def test_the_pusher_only_asks_is_set_and_the_monitor_ends_at_stop():
    broker = mock.Mock(**{"dequeue.return_value": None})
    pusher(Scripted(), mock.Mock(spec=["is_set"]), broker)
    broker.dequeue.assert_called_once()
    monitor(results := Scripted("STOP", "never read"), broker)
    assert results.items == ["never read"]


def test_a_queue_outlives_a_process_that_dies_with_all_its_locks():
    def die_holding(queue):
        for lock in (queue._rlock, queue._wlock, queue.size.count.get_lock(), queue._sem):
            lock.acquire()
        os.kill(os.getpid(), signal.SIGKILL)

    queue = SturdyQueue(1)
    (process := fork.Process(target=die_holding, args=[queue])).start()
    process.join()
    assert queue.full()
    wait_until(lambda: queue.mend() or not queue.full())
    queue.put("task")
    # In a child, since reading takes over the alarm that limits this test's time.
    (reader := fork.Process(target=lambda: os._exit(queue.get() != "task"))).start()
    reader.join()
    assert reader.exitcode == 0


def test_threads_of_two_processes_that_wait_crosswise_are_no_deadlock():
    first, second, holding = ProcessLock(), ProcessLock(), fork.Event()

    def other():
        with second:
            holding.set()
            first.acquire()

    first.acquire()
    (process := fork.Process(target=other)).start()
    holding.wait()
    (releaser := threading.Timer(0.5, first.release)).start()
    time.sleep(0.1)
    assert second.acquire()
    releaser.join()
    process.join()
    assert process.exitcode == 0
