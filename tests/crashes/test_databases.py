"""Outages, deadlocks, poolers and SQLite's one writer."""

import re
from collections import Counter as Tally
from contextlib import closing, contextmanager

import pytest
from django.db import connection, transaction

from tests.apps.crashes import acts, ledger
from tests.apps.crashes.models import Booking, Counter, HurriedStep, Payment, TimedStep
from tests.crashes.watching import assert_paid_once, backends, begun, run_task, settled
from tests.support.runs import fresh, path
from tests.support.waiting import wait_until
from workflows.models import Failure, Job


@pytest.mark.postgres
def test_a_restart_under_load_uses_no_attempt_and_is_logged_once_a_process(own_postgres, start):
    cluster = start(workers=2)
    returning = Payment.objects.create(plan={"charge": ["wait"]})
    querying = Payment.objects.create(plan={"charge": ["wait+sql:SELECT 1"]})
    begun(returning, "charge")
    begun(querying, "charge")
    stepping = Payment.objects.create(plan={"reserve": ["wait"]})
    begun(stepping, "reserve")
    load = Payment.objects.bulk_create(Payment() for _ in range(60))
    wait_until(Payment.objects.filter(state="paid").exists)

    connection.close()
    own_postgres.stop("immediate")
    ledger.set_flag("go")
    wait_until(lambda: cluster.log.count("cannot use the database") >= 3)
    own_postgres.start()

    assert_paid_once(returning)
    assert_paid_once(querying, charges=None)
    assert_paid_once(stepping, reserves=2)
    for payment in load:
        assert_paid_once(payment, reserves=None)
    run_task("afterwards")
    complaints = Tally(re.findall(r" (\d+) ERROR workflows ", cluster.log))
    assert set(complaints.values()) == {1}
    assert "lease lapsed" not in cluster.log


@pytest.mark.postgres
def test_a_handler_whose_connection_is_cut_runs_again_as_after_a_crash(start):
    start(MAX_CRASHES=1)
    cut = "SELECT pg_terminate_backend(pg_backend_pid())"
    plan = {"reserve": [f"sql:{cut}", ""], "charge": [f"sql_in_transaction:{cut}", ""]}
    assert_paid_once(Payment.objects.create(plan=plan), reserves=2, charges=2)
    assert_paid_once(Payment.objects.create(plan={"charge": ["lose_the_link", ""]}), charges=2)
    always = settled(Payment.objects.create(plan={"reserve": [f"sql:{cut}"]}))
    assert always.workflow.error.exception == "workflows.exceptions.WorkerCrashed"


def deadlock_with(plan):
    """Starts a payment that locks counter 1 and then 2, against a rival who is never the victim."""
    Counter.objects.bulk_create([Counter(pk=1), Counter(pk=2)])
    rival = connection.copy()
    try:
        with rival.cursor() as cursor:
            cursor.execute("SET deadlock_timeout = '1h'; BEGIN")
            cursor.execute("UPDATE crashes_counter SET value = 0 WHERE id = 2")
            payment = Payment.objects.create(plan=plan)
            wait_until(lambda: ledger.is_set("has one"))
            cursor.execute("SELECT pg_backend_pid()")
            ledger.write("rival", backend=cursor.fetchone()[0])
            cursor.execute("UPDATE crashes_counter SET value = 0 WHERE id = 1; COMMIT")
    finally:
        rival.close()
    return payment


BOTH_COUNTERS = [
    "sql:UPDATE crashes_counter SET value = 1 WHERE id = 1",
    "task:has one",
    "meet_rival",
    "sql:UPDATE crashes_counter SET value = 1 WHERE id = 2",
]


@pytest.mark.postgres
def test_a_deadlock_is_not_blamed_on_the_step(start):
    start()
    assert_paid_once(deadlock_with({"reserve": ["+".join(BOTH_COUNTERS), ""]}), reserves=2)


@pytest.mark.postgres
def test_a_deadlock_while_a_result_is_committed_uses_no_attempt(start):
    start()
    assert_paid_once(deadlock_with({"save": BOTH_COUNTERS}))
    assert len(ledger.read("has one")) == 2


@pytest.mark.postgres
def test_calls_in_flight_hold_no_connection_and_no_lock(start):
    start()
    assert_paid_once(Payment.objects.create())
    payments = Payment.objects.bulk_create(Payment(plan={"charge": ["wait"]}) for _ in range(16))
    assert not any(begun(payment, "charge").in_transaction for payment in payments)
    # The worker's and the keeper's. The pusher's comes and goes.
    wait_until(lambda: backends() <= 3 and not backends("state LIKE 'idle in%'"))
    with transaction.atomic():
        assert len(Payment.objects.select_for_update(nowait=True)) == 17
    ledger.set_flag("go")
    for payment in payments:
        assert_paid_once(payment)


@pytest.mark.postgres
@pytest.mark.parametrize("pooler", ["pgbouncer", "django"])
def test_everything_works_through_a_pool(start, request, pooler):
    if pooler == "pgbouncer":
        cluster = start(request.getfixturevalue("pooled_url"), workers=2)
    else:
        options = {"OPTIONS": {"pool": True}}
        cluster = start(workers=2, settings={"DATABASES": {"default": options}})
    plan = {"charge": ["sql:SELECT 1"]}
    for payment in Payment.objects.bulk_create(Payment(plan=plan) for _ in range(40)):
        assert_paid_once(payment)
    run_task("through the pool")
    assert "ERROR" not in cluster.log
    crashing = Payment.objects.create(plan={"reserve": ["die", ""]})
    assert_paid_once(crashing, reserves=2)


@pytest.mark.sqlite
def test_busy_workers_leave_room_for_other_writers_on_sqlite(start):
    Payment.objects.bulk_create(Payment(plan={"reserve": ["sleep:0.1"]}) for _ in range(1000))
    start(workers=3)
    for _ in range(5):
        before = Booking.objects.count()
        wait_until(lambda before=before: Booking.objects.count() > before)
        with transaction.atomic():
            Counter.objects.create()
            # Counted in steps: Django's default timeout of 5 s is as long as 50 of them.
            assert Booking.objects.count() - before < 40


@pytest.mark.sqlite
def test_a_write_that_outlasts_the_busy_timeout_and_the_lease_harms_no_job(start):
    impatient = {"DATABASES": {"default": {"OPTIONS": {"timeout": 0.2}}}}
    cluster = start(workers=2, MAX_CRASHES=0, settings=impatient)
    payment = Payment.objects.create(plan={"charge": ["wait"]})
    begun(payment, "charge")
    waiting = Payment.objects.create(plan={"reserve": ["task:holding+sleep:3"]})
    wait_until(lambda: ledger.is_set("holding"))
    ledger.set_flag("go")
    assert_paid_once(payment)
    assert_paid_once(waiting)
    assert not Job.objects.exists()
    assert "lease lapsed" not in cluster.log


@pytest.mark.postgres
def test_a_workflow_whose_migration_is_missing_fails_its_own_records_and_no_others(start):
    sound = TimedStep.objects.bulk_create(TimedStep() for _ in range(6))
    HurriedStep.objects.bulk_create(HurriedStep() for _ in range(3))
    acts.sql("ALTER TABLE crashes_hurriedstep RENAME note TO remark")
    try:
        start()
        wait_until(lambda: not Job.objects.exists())
    finally:
        acts.sql("ALTER TABLE crashes_hurriedstep RENAME remark TO note")
    assert {fresh(record).state for record in sound} == {"done"}
    assert HurriedStep.objects.failed().count() == 3


@contextmanager
def table_locked(model, mode="ACCESS EXCLUSIVE"):
    """As a migration would have it."""
    with closing(connection.copy()) as other, other.cursor() as cursor:
        cursor.execute(f"BEGIN; LOCK TABLE {model._meta.db_table} IN {mode} MODE")
        yield


@pytest.mark.postgres
def test_a_step_does_not_run_out_of_time_while_the_next_jobs_table_is_locked(start):
    first, blocked = TimedStep.objects.create(), Payment.objects.create()
    with table_locked(Payment):
        start()
        assert settled(first).state == "done"
        waiting = "wait_event_type = 'Lock' AND now() - query_start > '2.5 s'"
        wait_until(lambda: backends(waiting))
    assert path(first) == [("work", "initial"), ("done", "automatic")]
    assert_paid_once(blocked)


@pytest.mark.postgres
def test_a_call_does_not_wait_for_the_next_jobs_table(start):
    calling, blocked = Payment.objects.create(state="charge"), TimedStep.objects.create()
    with table_locked(TimedStep):
        start()
        begun(calling, "charge")
    assert (settled(calling).state, settled(blocked).state) == ("paid", "done")


@pytest.mark.postgres
def test_a_failure_that_cannot_be_recorded_in_time_is_set_aside_and_costs_no_worker(start):
    cluster = start(TIME_LIMIT=3)
    workers = cluster.worker_pids
    with table_locked(Failure, "EXCLUSIVE"):
        record = TimedStep.objects.create(plan={"work": ["fail"]})
        began = begun(record, "work").at
        reconnected = f"date_part('epoch', backend_start) > {began}"
        wait_until(lambda: backends(f"wait_event_type = 'Lock' AND {reconnected}"))
    assert settled(record).workflow.error.message == "It was asked to."
    assert (len(ledger.runs(record, "work")), cluster.worker_pids) == (1, workers)


@pytest.mark.postgres
@pytest.mark.parametrize("ending", ["", "+fail"])
def test_an_unfinished_iterator_harms_no_later_step(start, ending):
    plans = [f"leave_an_iterator{ending}", "drop_the_iterator"] * 3
    records = [TimedStep.objects.create(plan={"work": [plan]}) for plan in plans]
    start()
    assert [settled(record).state for record in records[1::2]] == ["done"] * 3
