"""Workers' leases: taking one, renewing it, and reclaiming the jobs of one that has lapsed."""

import json
import logging
import secrets
import socket
import time
from collections.abc import Mapping

import psutil

from workflows.conf import config
from workflows.definition import registry
from workflows.models import Job
from workflows.store import hints, workers
from workflows.store.jobs import with_notes
from workflows.store.transaction import run

logger = logging.getLogger("workflows")


def new_worker_id() -> int:
    return secrets.randbits(62) + 1


def register(db: str, worker: int, pid: int) -> None:
    knows = {
        label: {"states": list(graph.states), "lanes": list(graph.tasks)}
        for label, graph in registry.graphs().items()
    }
    process = (socket.gethostname(), pid, psutil.Process(pid).create_time())
    run(db, workers.REGISTER(worker, *process, float(config().LEASE), json.dumps(knows)))


def resign(db: str, worker: int) -> None:
    run(db, workers.RESIGN(worker))


def live_workers(db: str) -> list[int]:
    return [worker for (worker,) in run(db, workers.ALIVE())[0]]


def mark_overrun(db: str, job_id: int, claim: int) -> None:
    """So that a job whose worker was killed over its time limit fails as that, not as a crash."""
    job = Job.objects.using(db).filter(pk=job_id, claim=claim)
    for data in job.values_list("data", flat=True):
        job.update(data=with_notes(data, overran=True))


def beat_interval() -> float:
    return min(1.0, config().LEASE / 5)


class Heartbeat:
    """Renews the leases of one cluster's workers on one database, and reclaims lapsed ones."""

    def __init__(self, db: str) -> None:
        self.db = db
        self._last = 0.0
        self._unbroken_since: float | None = None

    def beat(self, pids: Mapping[int, int]) -> None:
        """`pids` has the process of each worker that is alive and not frozen."""
        unbroken_since, self._unbroken_since = self._unbroken_since, None
        renewal = workers.BEAT(json.dumps(dict.fromkeys(pids, 0)))
        renewed, lapsed = run(self.db, renewal, workers.LAPSED())
        for worker in pids.keys() - {worker for (worker,) in renewed}:
            register(self.db, worker, pids[worker])
        # After an outage, or a long write on SQLite, every heartbeat looks stale.
        now, lease = time.monotonic(), config().LEASE
        if unbroken_since is None or now - self._last > lease / 2:
            unbroken_since = now
        self._last, self._unbroken_since = now, unbroken_since
        if now - unbroken_since >= lease:
            for (worker,) in lapsed:
                self._reclaim(worker)

    def _reclaim(self, worker: int) -> None:
        run(self.db, workers.EXPIRE(worker))
        # A frozen worker still holds its locks, which a backend takes a moment to give up.
        if run(self.db, workers.END_TRANSACTIONS(worker, worker))[0]:
            time.sleep(0.1)
        if reclaimed := run(self.db, workers.RECLAIM(worker, worker))[0]:
            logger.warning("A worker's lease lapsed. Its %d job(s) run again.", len(reclaimed))
            hints.send(self.db)
