"""Durable work that belongs to no one record, such as a bulk retry."""

from collections.abc import Callable

from workflows.definition.graph import Kind, Task
from workflows.store import jobs
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction

# Does one short piece in the transaction, and returns when the next is due, or None at the end.
Piece = Callable[[Transaction, JobRow], float | None]

tasks: dict[str, Task] = {}
pieces: dict[str, Piece] = {}


def register(name: str, piece: Piece) -> Task:
    task = Task(lane=f"workflows//{name}", kind=Kind.CHORE, graph_label="workflows", name=name)
    tasks[task.lane], pieces[task.lane] = task, piece
    return task


def schedule(tx: Transaction, task: Task, due: float, ref: int, data: str = "") -> None:
    job = JobRow(task.graph_label, str(ref), task.lane, task.kind.value, due, ref=ref, data=data)
    tx.later(jobs.insert(job))
    tx.hint(task.lane)


def perform(tx: Transaction, job: JobRow) -> None:
    due = pieces[job.lane](tx, job)
    if due is None:
        tx.later(jobs.DELETE(job.id))
    else:
        tx.later(jobs.rewrite(job._replace(due=due, worker=None, claim=job.claim + 1, crashes=0)))
        tx.hint(job.lane)
