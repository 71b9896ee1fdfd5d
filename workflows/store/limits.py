"""Statements for `concurrency=` and `rate=`."""

from workflows.store.statement import Statement

# At a stricter level, a claim would count what was there before it had its turn.
SEE_OTHERS = Statement(
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", postgresql_only=True, prepare=False
)

# Claims under one limit take turns.
TAKE_TURN = Statement("SELECT pg_advisory_xact_lock(1464550220, %s)", postgresql_only=True)

RUNNING = Statement("""
    SELECT count(*) FROM workflows_job WHERE worker IS NOT NULL AND (lane = %s OR lane = %s)
""")

EXPIRE_PERMITS = Statement("DELETE FROM workflows_permit WHERE rate = %s AND expires <= %s")
PERMITS = Statement("SELECT count(*), min(expires) FROM workflows_permit WHERE rate = %s")
ADD_PERMIT = Statement("INSERT INTO workflows_permit (rate, expires) VALUES (%s, %s) RETURNING id")
SET_PERMIT = Statement("UPDATE workflows_permit SET expires = %s WHERE id = %s")
