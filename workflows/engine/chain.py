"""Jobs that follow each other on one connection, at one round trip each.

A commit also keeps or claims the next job, and opens that job's transaction.
"""

from django.db import connections

from workflows.definition import registry
from workflows.definition.graph import Kind, Task
from workflows.engine.hold import Hold
from workflows.engine.picker import Picker
from workflows.store import ahead, jobs, openings
from workflows.store.jobs import JobRow
from workflows.store.session import session_of
from workflows.store.statement import Query, Rows
from workflows.store.transaction import Transaction, run

# How many steps in a row one record may run before it queues like any other.
STREAK = 16


class Chain:
    """Whoever gets a job from it must `begin` that job before any other query."""

    def __init__(self, db: str) -> None:
        self._db = db
        self._opened_ahead: list[Rows] | None = None
        self._kept_in_a_row = 0
        self._claiming: tuple[Picker, Task] | None = None

    def begin(self, job: JobRow, task: Task, *, wait: bool) -> Transaction:
        opened, self._opened_ahead = self._opened_ahead, None
        opening = [] if opened else self._opening(job, task, wait=wait)
        return Transaction(self._db, *opening, final=True, opened=opened)

    def may_keep(self, picker: Picker | None, task: Task) -> bool:
        return picker is not None and self._kept_in_a_row < STREAK and picker.may_keep(task)

    def claim(self, picker: Picker, task: Task, query: Query) -> Rows:
        """Runs a claim that has no commit to travel with."""
        opening = self._opening_of_claimed(picker, task)
        if not opening:
            return run(self._db, query)[0]
        claimed, opened = ahead.run_and_open(self._db, jobs.noting(query), opening)
        self._adopt(claimed, opened)
        return claimed

    def link(self, hold: Hold, picker: Picker | None, *, opens: bool) -> None:
        """Adds the next job's claim to the held one's commit, and if `opens`, its opening."""
        tx, opening = hold.tx, []
        self._claiming = None
        self._kept_in_a_row = self._kept_in_a_row + 1 if hold.kept else 0
        if hold.kept and opens:
            opening = self._opening(hold.kept, hold.graph.tasks[hold.kept.lane], wait=False)
        elif not hold.kept and picker and (wanted := picker.claim_with_commit()):
            following, query = wanted
            self._claiming = picker, following
            opening = self._opening_of_claimed(picker, following) if opens else []
            tx.later(jobs.noting(query) if opening else query)
        tx.next_opening = opening

    def following(self, hold: Hold, *, on_own_thread: bool) -> JobRow | None:
        """After that commit. Only the thread that owns the picker may tell it of the claim."""
        if self._claiming is None:
            self._opened_ahead = hold.tx.opened_ahead
            return hold.kept
        (picker, task), claimed = self._claiming, hold.tx.closed[-1]
        self._adopt(claimed, hold.tx.opened_ahead)
        return picker.claimed(task, claimed) if on_own_thread else jobs.first(claimed)

    def _adopt(self, claimed: Rows, opened: list[Rows] | None) -> None:
        """Keeps what was opened if it holds the claimed job, and that job will begin at once."""
        job = jobs.first(claimed)
        if opened and job and not job.crashes and openings.has_locked(opened, job):
            self._opened_ahead = opened
        elif opened:
            ahead.undo(self._db)

    def _opening(self, job: JobRow, task: Task, *, wait: bool) -> list[Query]:
        model = registry.graphs()[task.graph_label].model
        return openings.of_job(model, self._db, job, wait=wait, journal=task.connector and not wait)

    def _opening_of_claimed(self, picker: Picker, task: Task) -> list[Query]:
        if task.kind is Kind.CHORE or not session_of(connections[self._db]).is_pipelined:
            return []
        label = task.graph_label
        model = registry.graphs()[label].model
        return openings.of_noted(model, self._db, picker.worker, label, journal=task.connector)
