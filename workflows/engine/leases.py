"""Workers' leases: taking one, renewing it, and reclaiming the jobs of one that has lapsed."""

import json
import logging
import secrets
import socket
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from workflows.conf import config
from workflows.definition import registry
from workflows.models import Job
from workflows.store import hints, workers
from workflows.store.jobs import with_notes
from workflows.store.statement import Query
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


def bury(db: str, worker: int, overran: tuple[int, int] | None = None) -> None:
    """Frees at once the jobs, but for calls, of a worker whose process is known to have ended.

    `overran` is the id and the claim of a job over whose time limit it was killed. That one
    fails as that, and not as a crash.
    """
    # A backend that is busy with a query has yet to notice, and still holds its locks.
    run(db, workers.END_TRANSACTIONS(worker))
    if overran:
        job = Job.objects.using(db).filter(pk=overran[0], worker=worker, claim=overran[1])
        for data in job.values_list("data", flat=True):
            job.update(data=with_notes(data, overran=True))
    _reclaim(db, workers.RECLAIM_ALL_BUT_CALLS(worker), "A worker died")
    if not run(db, workers.CLAIMS(worker))[0]:
        resign(db, worker)


def _reclaim(db: str, query: Query, why: str) -> None:
    if reclaimed := run(db, query)[0]:
        logger.warning("%s. Its %d job(s) run again.", why, len(reclaimed))
        hints.send(db)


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
            with suppress(psutil.Error):
                register(self.db, worker, pids[worker])
        # After an outage, or a long write on SQLite, every heartbeat looks stale.
        now, lease = time.monotonic(), config().LEASE
        if unbroken_since is None or now - self._last > lease / 2:
            unbroken_since = now
        self._last, self._unbroken_since = now, unbroken_since
        if now - unbroken_since >= lease:
            for (worker,) in lapsed:
                run(self.db, workers.EXPIRE(worker))
                # A frozen worker still holds its locks.
                run(self.db, workers.END_TRANSACTIONS_IF_LAPSED(worker, worker))
                _reclaim(self.db, workers.RECLAIM(worker, worker), "A worker's lease lapsed")
