"""The job table's statements."""

import json
import uuid
from typing import Any, NamedTuple

from workflows.store.statement import Query, Rows, Statement


class JobRow(NamedTuple):
    """A row of `Job`, which documents the columns."""

    model: str
    record: str
    lane: str
    kind: str
    due: float
    state: str = ""
    version: int = 0
    key: str = ""
    attempt: int = 1
    polls: int = 0
    deferrals: int = 0
    crashes: int = 0
    calling: bool = False
    ref: int | None = None
    ends: float | None = None
    data: str = ""
    worker: int | None = None
    claim: int = 0
    id: int = 0

    @property
    def notes(self) -> dict[str, Any]:
        return dict(json.loads(self.data)) if self.data else {}

    def noting(self, **notes: Any) -> "JobRow":
        return self._replace(data=with_notes(self.data, **notes))


def with_notes(data: str, **notes: Any) -> str:
    """A job's data with these notes in it. None removes one."""
    merged = {**json.loads(data), **notes} if data else notes
    kept = {name: note for name, note in merged.items() if note is not None}
    return json.dumps(kept) if kept else ""


def new_key() -> str:
    return str(uuid.uuid4())


_COLUMNS = [f'"{name}"' for name in JobRow._fields]
OWN = "id = %s AND worker = %s AND claim = %s"

_INSERT = Statement(f"""
    INSERT INTO workflows_job ({", ".join(_COLUMNS[:-1])})
    VALUES ({", ".join(["%s"] * len(_COLUMNS[:-1]))})
""")
_OF_EACH = {"record": "t.key", "key": "t.value"}
_INSERT_MANY = Statement(
    f"""
    INSERT INTO workflows_job ({", ".join(_COLUMNS[:-1])})
    SELECT {", ".join(_OF_EACH.get(name, "%s") for name in JobRow._fields[:-1])}
    FROM {{json_each}} AS t
    """,
    prepare=False,
)
_REWRITE = Statement(f"""
    UPDATE workflows_job SET {", ".join(f"{column} = %s" for column in _COLUMNS[2:-1])}
    WHERE id = %s
""")


def insert(job: JobRow) -> Query:
    return _INSERT, job[:-1]


def insert_many(job: JobRow, records: list[str]) -> Query:
    """A job like `job` for each record, each under a key of its own."""
    shared = [v for n, v in zip(job._fields, job[:-1], strict=False) if n not in _OF_EACH]
    return _INSERT_MANY(*shared, json.dumps({record: new_key() for record in records}))


def rewrite(job: JobRow) -> Query:
    return _REWRITE, job[2:]


DELETE = Statement("DELETE FROM workflows_job WHERE id = %s")

END_VISIT = Statement("""
    DELETE FROM workflows_job
    WHERE record = %s AND model = %s AND id <> %s AND NOT calling
      AND kind IN ('step', 'timer', 'event', 'undo')
""")

# The position is the last one seen at the lane's head. Starting there passes over the index
# entries of finished jobs, which PostgreSQL keeps until it vacuums.
_FIRST_DUE = """(
    SELECT id FROM workflows_job
    WHERE lane = %s AND worker IS NULL AND (due, id) >= (%s, %s) AND due <= %s
      AND NOT EXISTS (SELECT 1 FROM workflows_pause WHERE lane = %s)
    ORDER BY due, id LIMIT 1 {skip_locked}
)"""


def _claim(job_id: str) -> Statement:
    return Statement(f"""
        UPDATE workflows_job SET worker = %s, claim = claim + 1 WHERE id = {job_id}
        RETURNING {", ".join(_COLUMNS)}
    """)


CLAIM = _claim(_FIRST_DUE)
_CLAIM_AND_NOTE = _claim(
    f"(SELECT set_config('workflows.job', COALESCE({_FIRST_DUE}, 0)::text, false)::bigint)"
)
NOTED = "current_setting('workflows.job')::bigint"


def noting(claim: Query) -> Query:
    """The same claim, which also leaves the job's id, or 0, in PostgreSQL's session as `NOTED`."""
    return _CLAIM_AND_NOTE, claim[1]


def first(claimed: Rows) -> JobRow | None:
    return JobRow._make(claimed[0]) if claimed else None


LOCK_OWN = Statement(f"SELECT 1 FROM workflows_job WHERE {OWN} {{for_update}}")

POSTPONE = Statement(f"""
    UPDATE workflows_job SET worker = NULL, due = %s, crashes = %s
    WHERE id = (SELECT id FROM workflows_job WHERE {OWN} {{skip_locked}})
    RETURNING 1
""")

# The head of each lane, at one index probe a lane however many jobs wait behind it.
SURVEY = Statement("""
    WITH RECURSIVE head (id) AS (
        SELECT (SELECT id FROM workflows_job WHERE worker IS NULL ORDER BY lane, due, id LIMIT 1)
        UNION ALL
        SELECT (
            SELECT id FROM workflows_job
            WHERE worker IS NULL AND lane > (SELECT lane FROM workflows_job WHERE id = head.id)
            ORDER BY lane, due, id LIMIT 1
        )
        FROM head WHERE head.id IS NOT NULL
    )
    SELECT
        (SELECT lane FROM workflows_job WHERE id = head.id),
        (SELECT due FROM workflows_job WHERE id = head.id),
        head.id
    FROM head WHERE head.id IS NOT NULL
    UNION ALL
    SELECT lane, NULL, NULL FROM workflows_pause
""")
