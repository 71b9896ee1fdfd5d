"""Which job a worker takes next.

Within a workflow, priority decides, and equal lanes take turns. Events and timers go before
steps. No workflow's steps, nor its timers, are passed over more than `PATIENCE` times in a row.
"""

import math
import time
from collections import Counter
from collections.abc import Callable

from workflows.definition import registry
from workflows.definition.graph import Kind, Task
from workflows.engine import chores, limits
from workflows.store import jobs
from workflows.store.jobs import JobRow
from workflows.store.statement import Query, Rows
from workflows.store.transaction import run

PATIENCE = 8
# How old a busy worker's view of the lanes may be, in seconds.
FRESH = 0.05

_START = (-1e18, 0)
Ask = Callable[["Picker", Task, Query], Rows]


def known_task(lane: str) -> Task | None:
    return registry.tasks().get(lane) or chores.tasks.get(lane)


def _priority(task: Task) -> float:
    if task.step:
        return task.step.priority
    return {Kind.EVENT: math.inf, Kind.CHORE: 0}.get(task.kind, 1e18)


def _group(task: Task) -> tuple[str, bool]:
    return task.graph_label, task.step is None


class Picker:
    def __init__(self, db: str, worker: int, can_take: Callable[[Task], bool]) -> None:
        self.db = db
        self.worker = worker
        self._can_take = can_take
        # For each lane that has a job waiting, the position of the first: (due, id).
        self._heads: dict[Task, tuple[float, int]] = {}
        self._paused: set[str] = set()
        self._held_until: dict[Task, float] = {}
        self._passed: Counter[object] = Counter()
        # The order in which limited lanes, and the workflows at each rate, last had a job.
        self._served: Counter[object] = Counter()
        self.surveyed_at = -math.inf
        self.is_overlapping = False

    def survey(self) -> None:
        found = run(self.db, jobs.SURVEY())[0]
        self.surveyed_at = time.monotonic()
        self._paused = {lane for lane, due, _id in found if due is None}
        known = ((known_task(lane), due, first) for lane, due, first in found if due is not None)
        self._heads = {
            task: (due, first)
            for task, due, first in known
            if task and task.gate not in self._paused
        }

    def refresh(self) -> None:
        if time.monotonic() - self.surveyed_at > FRESH:
            self.survey()

    def expect(self, lane: str) -> bool:
        """A hint says that the lane has a new job. True if it can be tried without a survey."""
        if task := known_task(lane):
            self._heads[task] = _START
        return task is not None

    def forget_holds(self) -> None:
        """Asks the limits afresh, for when time has been made to pass."""
        self._held_until.clear()

    def next_due(self) -> float:
        """When a job that this worker could take falls due."""
        waits = (
            max(due, self._held_until.get(task, 0))
            for task, (due, _id) in self._heads.items()
            if self._can_take(task)
        )
        return min(waits, default=math.inf)

    def claim(self, ask: Ask | None = None) -> JobRow | None:
        """`ask` runs the claim's query, for a lane that has no limits."""
        while task := self._choose():
            if task.limited:
                job = self._claim_limited(task)
            else:
                query = self._claim_query(task)
                job = self.claimed(task, ask(self, task, query) if ask else run(self.db, query)[0])
            if job:
                return job
        return None

    def _claim_limited(self, chosen: Task) -> JobRow | None:
        """Lanes that share a rate take turns at it, whichever of them asks when it has room."""
        name, now, served = limits.rate_name(chosen), time.time(), self._served
        sharing = [
            task
            for task, (due, _id) in self._heads.items()
            if task is chosen
            or (limits.rate_name(task) == name and due <= now and self._can_take(task))
        ]
        sharing.sort(key=lambda one: (served[name, one.graph_label], -_priority(one), served[one]))
        for task in sharing:
            outcome = limits.claim(self.db, self.worker, task, self._claim_query(task))
            if isinstance(outcome, JobRow):
                served[task] = served[name, task.graph_label] = max(served.values(), default=0) + 1
                self._heads[task] = (outcome.due, outcome.id)
                return outcome
            if outcome is None:
                self._heads.pop(task, None)
            else:
                self._held_until[task] = outcome
        return None

    def claim_with_commit(self) -> tuple[Task, Query] | None:
        """A claim to send along with the present job's commit. Pass its rows to `claimed`."""
        self.refresh()
        task = self._choose(only=self._may_follow)
        return (task, self._claim_query(task)) if task else None

    def claimed(self, task: Task, rows: Rows) -> JobRow | None:
        if job := jobs.first(rows):
            self._heads[task] = (job.due, job.id)
        else:
            self._heads.pop(task, None)
        return job

    def may_keep(self, task: Task) -> bool:
        """Whether the record's next step is the one to run now, without queueing."""
        self.refresh()
        if task.gate in self._paused or not (self._may_follow(task) and self._can_take(task)):
            return False
        return self._choose(task, only=lambda best: best is task) is not None

    def _may_follow(self, task: Task) -> bool:
        """Whether its job may be claimed in another's commit."""
        return task.overlaps if self.is_overlapping else not task.limited

    def _claim_query(self, task: Task) -> Query:
        return jobs.CLAIM(self.worker, task.lane, *self._heads[task], time.time(), task.gate)

    def _choose(
        self, offer: Task | None = None, only: Callable[[Task], bool] | None = None
    ) -> Task | None:
        """The lane whose turn it is. With `only`, None unless that lane passes it."""
        now, held, passed = time.time(), self._held_until, self._passed
        ready = {
            task: due
            for task, (due, _id) in self._heads.items()
            if due <= now and held.get(task, 0) <= now and self._can_take(task)
        }
        if offer:
            ready[offer] = now
        if not ready:
            return None

        def rank(task: Task) -> tuple[bool, float, bool, int, float]:
            starved = passed[_group(task)] >= PATIENCE
            return starved, _priority(task), task is offer, passed[task], -ready[task]

        best = max(ready, key=rank)
        if only and not only(best):
            return None
        for waiting in {*ready, *map(_group, ready)}:
            passed[waiting] += 1
        passed[best] = passed[_group(best)] = 0
        return best
