"""With many finished records, nothing that runs often reads a whole table."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.apps.depot.helpers import failed_hampers, hampers, live_worker
from tests.apps.depot.models import Hamper
from workflows.engine import strays
from workflows.operations import health
from workflows.operations.selection import Selection
from workflows.testing import drain

FINISHED = 50_000
LARGE = ("depot_hamper", "workflows_history")


def crowd():
    with connection.cursor() as cursor:
        cursor.execute(f"""
            INSERT INTO depot_hamper (state, state_version, region, weight, fragile, held)
            WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {FINISHED})
            SELECT 'collected', 4, 'north', 1, FALSE, FALSE FROM n
        """)
        cursor.execute("""
            INSERT INTO workflows_history (
                model, record, version, from_state, to_state, transition, triggered_by,
                actor_name, reason, error, exception, traceback, "key", trace, occurred_at
            )
            SELECT 'depot.hamper', id, 1, '', 'collected', 'start', 'initial',
                '', '', '', '', '', '', '', '2020-01-01'
            FROM depot_hamper
        """)
        if connection.vendor == "postgresql":
            cursor.execute(f"ANALYZE {', '.join(LARGE)}")


def rows_read():
    """From the large tables, by this transaction."""
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
            WHERE relname = ANY(%s)
               OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = ANY(%s::regclass[]))
            """,
            [list(LARGE), list(LARGE)],
        )
        return cursor.fetchone()[0]


def effort(work):
    """Rows read on PostgreSQL; on SQLite, which needs ten or so a row, tens of instructions."""
    if connection.vendor == "postgresql":
        before = rows_read()
        work()
        return rows_read() - before
    ticks = []
    connection.connection.set_progress_handler(lambda: ticks.append(1), 10)
    try:
        work()
    finally:
        connection.connection.set_progress_handler(None, 0)
    return len(ticks)


def test_claims_the_inbox_health_and_the_sweep_pass_over_finished_records(db, monkeypatch):
    monkeypatch.setattr(health, "END_CAP", 100)
    live_worker()
    work = {
        "sweep": lambda: strays.sweep("default"),
        "pulse": lambda: health.pulse("default"),
        "health": lambda: health.of_workflow(Hamper.objects.all()),
        "inbox": lambda: list(Selection(workflow="depot.hamper").failures("default")),
        "failed": lambda: list(Hamper.objects.failed()),
        "changelist": lambda: list(Hamper.objects.with_status().order_by("-pk")[:100]),
        "steps": drain,
    }

    def efforts():
        failed_hampers(3)
        hampers(3)
        return {name: effort(one) for name, one in work.items()}

    before = efforts()
    crowd()
    added = {name: after - before[name] for name, after in efforts().items()}
    whole_table = effort(Hamper.objects.filter(region="south").count)
    assert whole_table >= FINISHED / 5
    assert max(added.values()) < whole_table / 10, added


def test_a_sweep_with_nothing_to_do_writes_nothing(db):
    hampers(3)
    live_worker()
    with CaptureQueriesContext(connection) as queries:
        assert strays.sweep("default") == 0
    assert {query["sql"].split()[0] for query in queries} <= {"SELECT", "WITH"}
