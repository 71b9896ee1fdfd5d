"""The faults. Each waits until a worker is at a chosen point in its work, and strikes then."""

import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import psutil
from django.conf import settings
from django.db import InterfaceError, OperationalError, connection
from django_q.brokers import get_broker
from django_q.tasks import async_task

from tests.chaos.service import CALLS

ANYWHERE = {
    "kill a worker": 8,
    "kill a keeper": 2,
    "kill a pusher": 1,
    "kill a monitor": 1,
    "kill a cluster": 2,
    "stop a cluster": 1,
    "freeze a worker": 3,
    "freeze a keeper": 1,
    "freeze a cluster": 3,
    "purge the broker": 1,
}
WEIGHTS = {
    "postgresql": {
        **ANYWHERE,
        "cut connections": 5,
        "restart PostgreSQL": 1,
        "crash PostgreSQL": 1,
    },
    "sqlite": {**ANYWHERE, "lock the database": 1},
}
MOMENTS = ("in a call", "in a call", "in a step", "after a commit", "applying a result")
# A worker holds a claim there and no lock, so if it thaws, only the guard stops its late commit.
UNLOCKED = "between two visits"


@dataclass
class Fault:
    name: str
    # Where the worker was, or None if none could be caught at work.
    moment: str | None
    began: float
    ended: float = float("inf")
    # The processes that it killed or froze.
    pids: list[int] = field(default_factory=list)


def moment_of(request):
    if request.operation in CALLS:
        return "in a call"
    return "applying a result" if request.operation == "applying" else request.about


def schedule(seed, count, vendor, steps_only):
    """Every kind comes once before any comes twice, so that a short run has them all."""
    chance, weights = random.Random(f"{seed}/faults"), WEIGHTS[vendor]
    names = chance.sample(list(weights), len(weights))
    names += chance.choices(list(weights), list(weights.values()), k=count)

    def moment(name):
        if steps_only:
            return chance.choice(("in a step", "after a commit"))
        late_commit = name == "freeze a cluster" and chance.random() < 0.5
        return UNLOCKED if late_commit else chance.choice(MOMENTS)

    return [(name, moment(name), chance.random()) for name in names[:count]]


class Faults:
    """A fault's undoing runs on a thread, so the next fault may strike before it is over."""

    def __init__(self, clusters, postgres, service, lease):
        self.struck = []
        self.problems = []
        self._clusters = clusters
        self._postgres = postgres
        self._service = service
        self._lease = lease
        self._threads = ThreadPoolExecutor(16)
        self._undoings = []
        self._cluster_down = self._database_down = self._threads.submit(int)
        self._out_of_action = None

    def wait_for_turn(self, name):
        """One cluster is always left to work, and to reclaim the other's jobs."""
        self._database_down.result()
        if name.endswith("a cluster"):
            self._cluster_down.result()

    def strike(self, name, moment, luck):
        with contextlib.ExitStack() as stack:
            for wanted, patience in (({moment}, 0.6), (set(MOMENTS), 2 * self._lease)):

                def fits(request, wanted=wanted):
                    return moment_of(request) in wanted and self._cluster_of(request.pid)

                if caught := stack.enter_context(self._service.ambush(fits, patience)):
                    break
            cluster = (caught and self._cluster_of(caught.pid)) or self._in_action()[0]
            fault = Fault(name, caught and moment_of(caught), time.time())
            workers = [caught.pid] if caught else cluster.worker_pids[:1]
            undo = self._inflict(fault, cluster, workers, luck)
        self.struck.append(fault)
        undoing = self._threads.submit(self._undo, fault, undo)
        self._undoings.append(undoing)
        if name.endswith("a cluster"):
            self._cluster_down = undoing
        elif name.endswith(("PostgreSQL", "the database")):
            self._database_down = undoing

    def end(self):
        self._threads.shutdown()
        for undoing in self._undoings:
            undoing.result()

    def _undo(self, fault, undo):
        if undo:
            undo()
        fault.ended = time.time()
        if fault.name.endswith("a cluster"):
            self._out_of_action = None

    def _inflict(self, fault, cluster, workers, luck):
        """Does the harm. Returns the function that ends it, if it needs one."""
        verb, _, victim = fault.name.partition(" a ")
        if victim == "cluster":
            self._out_of_action = cluster
        if victim and verb != "stop":
            fault.pids = workers if victim == "worker" else pids_of(cluster, victim)
        match verb:
            case "kill" if victim == "cluster":
                cluster.kill()
                return lambda: _start(cluster)
            case "kill":
                _signal(cluster, fault.pids, signal.SIGKILL)
            case "stop":
                cluster.process.terminate()
                return lambda: self._start_when_stopped(cluster)
            case "freeze":
                _signal(cluster, fault.pids, signal.SIGSTOP)
                # A lone process is killed after a lease, so thaw some of those just in time.
                leases = 2 + luck if victim == "cluster" else 0.7 + 1.5 * luck
                return lambda: self._thaw(cluster, fault.pids, leases * self._lease)
            case "purge the broker":
                return _purge_broker
            case "cut connections":
                self._cut(cluster if luck < 0.7 else None)
            case "restart PostgreSQL" | "crash PostgreSQL":
                self._postgres.stop("fast" if verb.startswith("restart") else "immediate")
                return lambda: self._start_postgres(1.5 * luck * self._lease)
            case "lock the database":
                return lambda: _lock_sqlite((1 + luck) * self._lease)
        return None

    def _in_action(self):
        return [cluster for cluster in self._clusters if cluster is not self._out_of_action]

    def _cluster_of(self, pid):
        return next((cluster for cluster in self._in_action() if _is_in(cluster, pid)), None)

    def _start_when_stopped(self, cluster):
        self.problems += stopping_problems(cluster)
        _start(cluster)

    def _thaw(self, cluster, pids, after):
        time.sleep(after)
        _signal(cluster, pids, signal.SIGCONT)

    def _cut(self, cluster):
        """Ends one cluster's connections, or everybody's."""
        name = cluster.environment["PGAPPNAME"] if cluster else "%"
        with self._postgres.connect() as link:
            link.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = %s AND application_name LIKE %s",
                [settings.DATABASES["default"]["NAME"], name],
            )

    def _start_postgres(self, after):
        time.sleep(after)
        self._postgres.start()


def pids_of(cluster, role):
    if role == "cluster":
        return cluster.pids
    if role != "keeper":
        return [pid for pid in [getattr(cluster, f"{role}_pid")] if pid]
    # The keeper does not announce itself in the log as the others do.
    others = {cluster.pid, cluster.sentinel_pid, cluster.pusher_pid, cluster.monitor_pid}
    return sorted(set(cluster.pids) - others - set(cluster.worker_pids))[:1]


def stopping_problems(cluster, patience=60):
    """Waits for a cluster that has been asked to stop, and leaves no process of it."""
    try:
        code = cluster.process.wait(patience)
    except subprocess.TimeoutExpired:
        return [f"A cluster had not stopped {patience} s after SIGTERM."]
    finally:
        cluster.kill()
    return [f"A cluster that was asked to stop exited with {code}."] if code else []


def _start(cluster, tries=10):
    """As a supervisor would: a qcluster exits if it cannot reach its broker when it starts."""
    try:
        cluster.start()
    except RuntimeError as error:
        if tries == 1 or "OperationalError" not in str(error):
            raise
        _start(cluster, tries - 1)


def _is_in(cluster, pid):
    try:
        return os.getpgid(pid) == cluster.pid
    except ProcessLookupError:
        return False


def _signal(cluster, pids, number):
    # A pid that has left the cluster's group may be somebody else's by now.
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            if _is_in(cluster, pid):
                psutil.Process(pid).send_signal(number)


def _purge_broker():
    while True:
        try:
            for _ in range(5):
                async_task("os.getpid")
            return get_broker().purge_queue()
        except (OperationalError, InterfaceError):
            time.sleep(0.1)
        finally:
            connection.close()


def _lock_sqlite(seconds):
    path = settings.DATABASES["default"]["NAME"]
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as link:
        link.execute("BEGIN IMMEDIATE")
        time.sleep(seconds)
