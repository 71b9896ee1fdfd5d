import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django_fsm import TransitionNotAllowed

from tests.apps.core.models import Courier, Purchase
from tests.support.cluster import wait_until
from tests.support.runs import fresh, path
from workflows.models import History, Job, Worker
from workflows.testing import drain


@pytest.mark.django_db(transaction=True)
def test_of_two_approvals_at_once_one_wins():
    purchases = Purchase.objects.bulk_create(Purchase(total=5000) for _ in range(20))
    drain()
    together = threading.Barrier(2)

    def approve_all():
        won = 0
        for purchase in list(Purchase.objects.all()):
            together.wait(30)
            try:
                purchase.approve()
                won += 1
            except TransitionNotAllowed:
                pass
        connection.close()
        return won

    with ThreadPoolExecutor(2) as pool:
        results = [pool.submit(approve_all) for _ in range(2)]
    assert sum(result.result() for result in results) == 20
    assert all(p.workflow.history.filter(transition="approve").count() == 1 for p in purchases)


def test_a_step_runs_after_its_records_commit_or_never(cluster):
    cluster()
    wait_until(lambda: Worker.objects.count() == 2)
    with transaction.atomic():
        Purchase.objects.create(note="never")
        transaction.set_rollback(True)
    with transaction.atomic():
        purchase = Purchase.objects.create()
        threading.Event().wait(1.2)  # Long enough for the workers to look.
        assert fresh(purchase).state == "reserve"
    wait_until(lambda: fresh(purchase).state == "paid")
    assert Purchase.objects.count() == 1


def test_a_real_cluster_makes_three_calls_with_backoff_and_then_takes_on_error(cluster, tmp_path):
    log = tmp_path / "calls"
    courier = Courier.objects.create(log=str(log))
    cluster()
    wait_until(lambda: fresh(courier).state == "lost")
    first, second, third = map(float, log.read_text().split())
    assert second - first >= 1
    assert third - second >= 2
    assert [trigger for _, trigger in path(courier)] == [
        "initial",
        "attempt_failed",
        "attempt_failed",
        "error_path",
    ]


def test_a_real_cluster_finishes_a_backlog_and_stops_cleanly(cluster):
    Purchase.objects.bulk_create(Purchase() for _ in range(200))
    running = cluster()
    wait_until(lambda: not Purchase.objects.exclude(state="paid").exists())
    running.stop()
    assert not Worker.objects.exists()
    assert "Traceback" not in running.log


@pytest.mark.postgres
def test_a_migration_that_changes_a_columns_type_fails_no_run(cluster):
    def finish_some():
        Purchase.objects.bulk_create(Purchase() for _ in range(20))
        wait_until(lambda: not Job.objects.exists())

    def resize(length):
        with connection.cursor() as cursor:
            cursor.execute(f"ALTER TABLE core_purchase ALTER note TYPE varchar({length})")

    cluster()
    finish_some()
    try:
        resize(80)
        finish_some()
    finally:
        resize(50)
    assert set(Purchase.objects.values_list("state", flat=True)) == {"paid"}
    assert not History.objects.exclude(error="").exists()
