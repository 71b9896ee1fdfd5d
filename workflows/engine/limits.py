"""`concurrency=` and `rate=`, across all the workers of a database."""

import time
import zlib

from workflows.definition.graph import Kind, Task
from workflows.durations import seconds
from workflows.store import limits, workers
from workflows.store.jobs import JobRow
from workflows.store.statement import Query
from workflows.store.transaction import Transaction, run

# How soon a lane that was at its concurrency is tried again.
RECHECK = 0.02
# A service counts a call when it arrives, which is some time after the claim. So a start
# counts from when the handler ended, or from this long after the claim if that is sooner.
ARRIVAL = 0.5

# For each running job that has a permit: its id, its period, and when it expires.
_permits: dict[tuple[str, int], tuple[int, float, float]] = {}


def claim(db: str, worker: int, task: Task, query: Query) -> JobRow | float | None:
    """Claims with `query` if the limits have room; if they have none, says when to try again."""
    step = task.step
    assert step
    rate = step.rate
    name = (rate and rate.name) or task.gate
    turns = [limits.TAKE_TURN(zlib.crc32(n.encode()) >> 1) for n in sorted({name, task.gate})]
    with Transaction(db, workers.MARK(worker), *turns) as tx:
        now = time.time()
        if step.concurrency:
            running = tx.ask(limits.RUNNING(task.gate, f"{task.gate}/{Kind.UNDO}"))[0][0]
            if running >= step.concurrency:
                return now + RECHECK
        if rate:
            tx.later(limits.EXPIRE_PERMITS(name, now))
            used, first_expiry = tx.ask(limits.PERMITS(name))[0]
            if used >= rate.count:
                return max(float(first_expiry) - ARRIVAL, now + RECHECK)
        claimed = tx.ask(query)
        if not claimed:
            return None
        job = JobRow._make(claimed[0])
        if rate:
            expires = now + ARRIVAL + seconds(rate.per)
            permit = tx.ask(limits.ADD_PERMIT(name, expires))[0][0]
            _permits[db, job.id] = (permit, seconds(rate.per), expires)
    return job


def handler_ended(db: str, job: JobRow) -> None:
    if held := _permits.pop((db, job.id), None):
        permit, period, expires = held
        if (sooner := time.time() + period) < expires:
            run(db, limits.SET_PERMIT(sooner, permit))
