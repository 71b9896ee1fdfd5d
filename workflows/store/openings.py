"""What a job's transaction opens with: the worker's mark, the record's lock, and the job's.

The answers are: the mark's; the record; its open matters, followed by the job's claim; and, if
asked for, its journal. The third has no row unless the worker still has the job.
"""

from functools import cache
from typing import Any

from django.db import connections

from workflows.models import Execution
from workflows.store import jobs, records, rows, workers
from workflows.store.jobs import JobRow
from workflows.store.statement import Query, Rows, Statement

_JOB = (
    f"SELECT {records.OPEN.format(record='j.record', model='j.model')}, claim FROM workflows_job j"
)
_LOCK_JOB = Statement(f"{_JOB} WHERE {jobs.OWN} {{skip_locked}}")
_LOCK_NOTED_JOB = Statement(f"{_JOB} WHERE id = {jobs.NOTED} AND worker = %s {{skip_locked}}")
_NOTED_RECORD = f"(SELECT record FROM workflows_job WHERE id = {jobs.NOTED})"


def of_job(model: Any, db: str, job: JobRow, *, wait: bool, journal: bool) -> list[Query]:
    reader = rows.reader(model, db)
    lock = reader.lock if wait else reader.try_lock
    opening = [
        workers.MARK(job.worker),
        lock(rows.database_pk(model, job.record, db)),
        _LOCK_JOB(job.id, job.worker, job.claim),
    ]
    if journal:
        opening.append(rows.of_record(Execution, db)(job.record, job.model))
    return opening


def of_noted(model: Any, db: str, worker: int, label: str, *, journal: bool) -> list[Query]:
    """For whichever job `jobs.noting` has claimed, earlier in the same round trip."""
    lock, executions = _by_noted_record(model, db)
    opening = [workers.MARK(worker), lock(), _LOCK_NOTED_JOB(worker)]
    return [*opening, executions(label)] if journal else opening


def has_locked(opened: list[Rows], job: JobRow) -> bool:
    """Whether `of_noted` got the record, and the job under this very claim."""
    _mark, found, matters, *_journal = opened
    return bool(found and matters and matters[0][-1] == job.claim)


@cache
def _by_noted_record(model: Any, db: str) -> tuple[Statement, Statement]:
    reader, kind = rows.reader(model, db), model._meta.pk.cast_db_type(connections[db])
    # The first test uses the index. But a cast may cut or round, and so name another record.
    is_it = f"{reader.pk} = CAST({_NOTED_RECORD} AS {kind}) AND {reader.pk}::text = {_NOTED_RECORD}"
    return (
        reader.where(f"{is_it} {{skip_locked}}"),
        rows.of_record(Execution, db, _NOTED_RECORD),
    )
