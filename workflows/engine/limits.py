"""`concurrency=` and `rate=`, across all the workers of a database."""

import time
import zlib
from collections import Counter
from typing import NamedTuple

from django.db import connections

from workflows.conf import config
from workflows.definition.graph import Kind, Task
from workflows.durations import seconds
from workflows.store import jobs, limits, workers
from workflows.store.jobs import JobRow
from workflows.store.statement import Query
from workflows.store.transaction import Transaction, run

# How soon a lane that was at its concurrency is tried again.
RECHECK = 0.02
# A service counts a call when it arrives, some time between the claim and the handler's end.
# So a start counts from that end, or from this long after the claim if that is sooner. Where
# calls are always slow, it is the answer that takes the time, and waiting would waste the rate.
ARRIVAL = 5.0
ARRIVAL_IF_ALWAYS_SLOW = 0.5
# How many calls in a row make "always": more than start at once in a cold process.
_SAMPLE = 20


class _Permit(NamedTuple):
    id: int
    claim: int
    claimed_at: float
    period: float
    expires: float


# By lane, how many of this process's calls in a row have been slow.
_slow_calls: Counter[str] = Counter()
# By database and job, the permits of this process's running jobs.
_permits: dict[tuple[str, int], _Permit] = {}


def rate_name(task: Task) -> str:
    """What the task's starts are counted under. Unless a rate is named, no other step shares it."""
    rate = task.step and task.step.rate
    return (rate and rate.name) or task.gate


def claim(db: str, worker: int, task: Task, query: Query) -> JobRow | float | None:
    """Claims with `query` if the limits have room; if they have none, says when to try again."""
    step = task.step
    assert step
    rate, name = step.rate, rate_name(task)
    turns = [limits.TAKE_TURN(zlib.crc32(n.encode()) >> 1) for n in sorted({name, task.gate})]
    level = [] if connections[db].in_atomic_block else [limits.SEE_OTHERS()]
    with Transaction(db, *level, workers.MARK(worker), *turns) as tx:
        now = time.time()
        if step.concurrency:
            running = tx.ask(limits.RUNNING(task.gate, f"{task.gate}/{Kind.UNDO}"))[0][0]
            if running >= step.concurrency:
                return now + RECHECK
        if rate:
            tx.later(limits.EXPIRE_PERMITS(name, now))
            used, first_expiry = tx.ask(limits.PERMITS(name))[0]
            if used >= rate.count:
                # A permit is cut short when its handler ends, but never to less than a period.
                return min(float(first_expiry), now + seconds(rate.per))
        job = jobs.first(tx.ask(query))
        if job and rate:
            expires = now + _latest_arrival(job) + seconds(rate.per)
            permit = tx.ask(limits.ADD_PERMIT(name, expires))[0][0]
            _permits[db, job.id] = _Permit(permit, job.claim, now, seconds(rate.per), expires)
    return job


def _latest_arrival(job: JobRow) -> float:
    if job.crashes:
        # It runs alone, so it first waits for its worker's other calls.
        return config().LEASE + ARRIVAL
    return ARRIVAL_IF_ALWAYS_SLOW if _slow_calls[job.lane] >= _SAMPLE else ARRIVAL


def handler_ended(db: str, job: JobRow) -> None:
    permit = _permits.get((db, job.id))
    # Another thread may have claimed the job anew, for a call that is yet to be made.
    if permit and permit.claim <= job.claim:
        _permits.pop((db, job.id), None)
        now = time.time()
        slow = now - permit.claimed_at > ARRIVAL_IF_ALWAYS_SLOW
        _slow_calls[job.lane] = _slow_calls[job.lane] + 1 if slow else 0
        if (sooner := now + permit.period) < permit.expires:
            run(db, limits.SET_PERMIT(sooner, permit.id))
