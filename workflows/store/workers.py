"""Statements for leases. Each stands alone, so a process frozen among them holds no lock."""

from workflows.store.statement import Statement

REGISTER = Statement("""
    INSERT INTO workflows_worker (id, host, pid, started, lease, knows, heartbeat)
    VALUES (%s, %s, %s, %s, %s, %s, {now})
    ON CONFLICT (id) DO NOTHING
""")

RESIGN = Statement("DELETE FROM workflows_worker WHERE id = %s")

BEAT = Statement("""
    UPDATE workflows_worker SET heartbeat = {now}
    WHERE id IN (SELECT CAST(t.key AS bigint) FROM {json_each} AS t)
    RETURNING id
""")

ALIVE = Statement("SELECT id FROM workflows_worker WHERE heartbeat + lease >= {now}")

# Workers whose lease has run out, and those that hold a claim with no lease at all.
LAPSED = Statement("""
    SELECT id FROM workflows_worker WHERE heartbeat + lease < {now}
    UNION
    SELECT worker FROM workflows_job
    WHERE worker IS NOT NULL AND worker NOT IN (SELECT id FROM workflows_worker)
""")

EXPIRE = Statement("DELETE FROM workflows_worker WHERE id = %s AND heartbeat + lease < {now}")

# Each of a worker's transactions shows whose it is. That holds behind a pooler too, where
# a worker has no backend of its own.
MARK = Statement("SELECT pg_advisory_xact_lock_shared(%s)", postgresql_only=True)

_END_TRANSACTIONS = """
    SELECT pg_terminate_backend(pid, 500) FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1
      AND (classid::bigint << 32 | objid::bigint) = %s
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
END_TRANSACTIONS = Statement(_END_TRANSACTIONS, postgresql_only=True)
END_TRANSACTIONS_IF_LAPSED = Statement(
    f"{_END_TRANSACTIONS} AND NOT EXISTS (SELECT 1 FROM workflows_worker WHERE id = %s)",
    postgresql_only=True,
)

RECLAIM = Statement("""
    UPDATE workflows_job SET worker = NULL, crashes = crashes + 1
    WHERE id IN (SELECT id FROM workflows_job WHERE worker = %s {skip_locked})
      AND NOT EXISTS (SELECT 1 FROM workflows_worker WHERE id = %s)
    RETURNING id
""")

# A dead worker's call may still be open at the service, so its job waits for the lease.
RECLAIM_ALL_BUT_CALLS = Statement("""
    UPDATE workflows_job SET worker = NULL, crashes = crashes + 1
    WHERE id IN (SELECT id FROM workflows_job WHERE worker = %s AND NOT calling {skip_locked})
    RETURNING id
""")

SET_CRASHES = Statement(
    "UPDATE workflows_job SET crashes = %s WHERE id = %s AND worker = %s AND claim = %s"
)

# Whether over half of the connections that the server, the database and the role allow are free.
# At a stricter isolation level, more transactions at once would mostly mean more conflicts.
MAY_OVERLAP = Statement(
    """
    SELECT current_setting('transaction_isolation') = 'read committed' AND 2 * count(datid) < LEAST(
        current_setting('max_connections')::int,
        (SELECT NULLIF(datconnlimit, -1) FROM pg_database WHERE datname = current_database()),
        (SELECT NULLIF(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)
    )
    FROM pg_stat_activity
    """,
    prepare=False,
)

CLAIMS = Statement("SELECT id, claim, due, crashes FROM workflows_job WHERE worker = %s")
