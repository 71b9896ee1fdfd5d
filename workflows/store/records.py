"""Statements about one record: what it has open, its history, its journal."""

import json
from collections.abc import Sequence
from typing import Any

from workflows.store.statement import Query, Statement

OPEN = """
    EXISTS (SELECT 1 FROM workflows_failure WHERE record = {record} AND model = {model}),
    EXISTS (
        SELECT 1 FROM workflows_event
        WHERE record = {record} AND model = {model} AND status = 'kept'
    ),
    (
        SELECT count(*) FROM workflows_execution
        WHERE record = {record} AND model = {model} AND outcome = 'returned' AND NOT accounted
    )
"""

# Whether the record has failures, whether it has kept events, and how many loose results.
OPEN_MATTERS = Statement(f"""
    SELECT {OPEN.format(record="r.record", model="r.model")}
    FROM (SELECT CAST(%s AS text) AS record, CAST(%s AS text) AS model) AS r
""")

_ENTRY = """
    record, model, version, from_state, to_state, transition, triggered_by, attempt, actor_id,
    actor_name, reason, error, exception, traceback, "key", trace, occurred_at
"""
ADD_HISTORY = Statement(f"""
    INSERT INTO workflows_history ({_ENTRY}) VALUES ({", ".join(["%s"] * 17)})
""")
_ADD_HISTORIES = Statement(
    f"""
    INSERT INTO workflows_history ({_ENTRY})
    SELECT t.key, {", ".join(["%s"] * 16)} FROM {{json_each}} AS t
    """,
    prepare=False,
)


def add_histories(entry: Sequence[Any], records: list[str]) -> Query:
    """The same entry, given as for `ADD_HISTORY`, for each record."""
    return _ADD_HISTORIES(*entry[1:], json.dumps(dict.fromkeys(records, 0)))


CLOSE_FAILURE = Statement("DELETE FROM workflows_failure WHERE id = %s")

ADD_EXECUTION = Statement("""
    INSERT INTO workflows_execution (
        record, model, lane, step, version, "key", outcome, result, created_at,
        accounted, superseded, undo
    )
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, FALSE, FALSE, '')
""")

_EXECUTION = 'record = %s AND model = %s AND "key" = %s'

# The first result under a key stands.
JOURNAL = Statement(f"""
    UPDATE workflows_execution SET outcome = 'returned', result = %s, accounted = FALSE
    WHERE {_EXECUTION} AND outcome IN ('unknown', 'refused')
""")

SET_OUTCOME = Statement(f"""
    UPDATE workflows_execution SET outcome = %s, version = %s WHERE {_EXECUTION} AND outcome = %s
""")

_FORGET = [
    Statement(f"DELETE FROM workflows_{table} WHERE record = %s AND model = %s")
    for table in ("job", "execution", "failure", "event", "history")
]


def forget(record: str, model: str) -> list[Query]:
    return [statement(record, model) for statement in _FORGET]
