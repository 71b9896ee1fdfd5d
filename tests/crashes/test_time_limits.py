import pytest
from django.db import connection, transaction

from tests.apps.crashes import ledger
from tests.apps.crashes.models import Awaited, Counter, HurriedCall, HurriedStep, Payment, TimedStep
from tests.crashes.watching import LEASE, assert_paid_once, begun, run_task, settled
from tests.support.runs import path
from tests.support.waiting import wait_until
from workflows.models import Execution, Worker


def assert_overran(record):
    record = settled(record)
    failure = record.workflow.failure
    assert failure.exception == "workflows.exceptions.TimeLimitExceeded"
    assert (record.state, record.note, record.receipt) == ("failed", "", "")
    assert len(ledger.runs(record, "work")) == 1
    return failure


def test_a_step_stuck_in_python_is_rolled_back_and_its_worker_goes_on(start):
    cluster = start()
    workers = cluster.worker_pids
    run_task("resets the alarm")
    for act in ("spin", "sleep:3600", "spin_in_savepoints", "hide_the_alarm"):
        failure = assert_overran(HurriedStep.objects.create(plan={"work": [act]}))
        assert f"in {act.partition(':')[0]}" in failure.traceback
    assert_paid_once(Payment.objects.create())
    assert cluster.worker_pids == workers


def test_the_limit_ends_with_the_commit_and_spares_what_follows_it(start):
    start()
    record = TimedStep.objects.create(plan={"work": ["after_commit:2.2"]})
    wait_until(lambda: ledger.is_set("after the commit"))
    assert settled(record).state == "done"


@pytest.mark.parametrize("model", [HurriedStep, HurriedCall])
def test_a_handler_stuck_in_c_costs_its_worker_and_fails_as_overrun(start, model):
    cluster = start()
    record = model.objects.create(plan={"work": ["hog"]})
    assert assert_overran(record).outcome_unknown == (model is HurriedCall)
    assert begun(record, "work").pid not in cluster.pids


@pytest.mark.postgres
def test_a_step_that_waits_for_a_lock_lets_go_of_its_record(start, pooled_url):
    counter = Counter.objects.create()
    other = connection.copy()
    for url in (None, pooled_url):
        cluster = start(url)
        workers = cluster.worker_pids
        with other.cursor() as cursor:
            cursor.execute("BEGIN; SELECT * FROM crashes_counter FOR UPDATE")
            update = "UPDATE crashes_counter SET value = 2"
            plans = [{"work": [f"{act}:{update}"]} for act in ("sql", "sql_in_transaction")]
            try:
                for plan in [*plans, {"work": [f"point_at_counter:{counter.pk}"]}]:
                    record = HurriedStep.objects.create(plan=plan)
                    assert_overran(record)
                    with transaction.atomic():
                        HurriedStep.objects.select_for_update(nowait=True).get(pk=record.pk)
            finally:
                cursor.execute("ROLLBACK")
        other.close()
        assert cluster.worker_pids == workers
        cluster.kill()


def test_a_call_past_its_limit_keeps_its_slot_and_its_late_result_is_replayed(start):
    start(CONNECTOR_THREADS=3)
    late = HurriedCall.objects.create(plan={"work": ["wait"]})
    failure = assert_overran(late)
    assert failure.outcome_unknown
    assert "in wait" in failure.traceback

    payments = [Payment.objects.create(plan={"charge": ["wait:others"]}) for _ in range(3)]
    wait_until(lambda: sum(len(ledger.runs(payment, "charge")) for payment in payments) == 2)
    wait_until(lambda: Payment.objects.filter(state="charge").count() == 3)
    assert settled(TimedStep.objects.create()).state == "done"
    assert Execution.objects.filter(step="charge").count() == 2

    ledger.set_flag("go")
    for payment in payments:
        begun(payment, "charge")
    ledger.set_flag("others")
    wait_until(lambda: not late.workflow.failure.outcome_unknown)
    late.retry()
    assert settled(late).receipt == "late"
    assert path(late)[-3:] == [("failed", "ignored"), ("work", "manual"), ("done", "automatic")]
    assert len(ledger.runs(late, "work")) == 1


def test_a_worker_with_half_its_threads_stuck_is_retired_once_its_other_calls_end(start):
    cluster = start(CONNECTOR_THREADS=2)
    in_flight = Payment.objects.create(plan={"charge": ["wait:reply"]})
    retiring = begun(in_flight, "charge").pid
    assert_overran(HurriedCall.objects.create(plan={"work": ["wait_in_pool"]}))

    later = Payment.objects.create()
    assert_paid_once(later)
    assert begun(later, "charge").pid != retiring
    ledger.set_flag("reply")
    assert_paid_once(in_flight)
    wait_until(lambda: retiring not in cluster.pids)


def test_an_async_connector_may_use_the_orm_and_is_cancelled_at_its_limit(start):
    cluster = start(CONNECTOR_THREADS=2)
    workers = cluster.worker_pids
    Counter.objects.create()
    assert settled(Awaited.objects.create()).receipt == "1 counters"
    assert assert_overran(Awaited.objects.create(plan={"work": ["hang"]})).outcome_unknown
    assert_paid_once(Payment.objects.create())
    assert cluster.worker_pids == workers


def test_a_step_that_holds_the_interpreter_past_the_lease_and_the_task_timeout_runs_once(start):
    start(timeout=1, retry=2)
    # Nor is it killed for keeping this call from being timed.
    beside = HurriedCall.objects.create(plan={"work": ["wait"]})
    begun(beside, "work")
    assert_paid_once(Payment.objects.create(plan={"reserve": [f"hog:{2 * LEASE + 1}"]}))
    assert_overran(beside)


def test_a_call_that_outlasts_the_lease_and_the_task_timeout_is_made_once(start):
    start(timeout=1, retry=2, workers=2)
    payment = Payment.objects.create(plan={"charge": ["wait"]})
    began = begun(payment, "charge").at
    wait_until(Worker.objects.filter(heartbeat__gt=began + 2 * LEASE).exists)
    ledger.set_flag("go")
    assert_paid_once(payment)
