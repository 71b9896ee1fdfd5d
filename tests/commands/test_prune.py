import time
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from django_q.models import Schedule
from django_q.scheduler import scheduler

from tests.apps.core import script
from tests.apps.depot.helpers import failed_hampers, hampers, refused, workflows
from tests.apps.depot.models import Hamper, Keg
from tests.support.runs import fresh
from tests.support.waiting import wait_until
from workflows import PermanentError
from workflows.contrib import schedules
from workflows.models import Batch, Event, Execution, Failure, History, Job, Permit
from workflows.models.identity import all_rows
from workflows.operations import pruning
from workflows.testing import drain

pytestmark = pytest.mark.django_db
TABLES = (History, Execution, Event, Failure, Job)


def long_ago():
    then = timezone.now() - timedelta(days=100)
    for model in (Hamper, Keg):
        all_rows(model, "default").update(state_entered_at=then)
    History.objects.update(occurred_at=then)


def on_shelf(count):
    made = hampers(count)
    drain()
    return made


def collected(count):
    made = on_shelf(count)
    for hamper in made:
        hamper.workflow.send("collect", key="scan")
    return made


def rows(records):
    keys = [str(record.pk) for record in records]
    return [list(table.objects.filter(record__in=keys).order_by("id").values()) for table in TABLES]


def test_only_runs_that_ended_long_ago_lose_their_rows_and_their_records_stay():
    old, keg = collected(5), Keg.objects.create()
    drain()
    long_ago()
    recent = collected(1)
    before = rows(recent)
    assert "Pruned 6 runs" in workflows("prune", "--older-than", "90d", "--batch-size", 2)
    assert not any(rows(old))
    assert not keg.workflow.history
    assert rows(recent) == before
    assert fresh(old[0]).workflow.status == "completed"


def test_unfinished_runs_open_failures_and_pending_compensations_keep_everything():
    waiting, undo_failed, undo_due = on_shelf(3)
    failed = failed_hampers(1)
    script.plan("cancel_courier", PermanentError("too late"))
    undo_failed.abandon()
    drain()
    undo_due.abandon()
    long_ago()
    kept = [waiting, undo_failed, undo_due, *failed]
    before = rows(kept)
    assert "Pruned 0 runs" in workflows("prune", "--older-than", "1 day")
    assert rows(kept) == before


def test_a_run_that_can_resume_keeps_what_it_might_yet_undo(monkeypatch):
    [hamper] = collected(1)
    long_ago()
    monkeypatch.setattr(type(Hamper._workflow_graph), "reachable", lambda *_: {"on_shelf"})
    workflows("prune", "--older-than", "1 day")
    assert (hamper.workflow.history.count(), hamper.workflow.executions.count()) == (0, 1)


def test_leftovers_of_records_deleted_by_sql_go_whatever_their_age():
    gone, here = on_shelf(1) + failed_hampers(1), on_shelf(1)
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM depot_hamper WHERE id < %s", [here[0].pk])
    Job.objects.create(model="depot.hamper", record="damaged", lane="x", kind="step", due=0)
    newer = Job.objects.create(model="next.release", record="1", lane="y", kind="step", due=0)
    before = rows(here)
    assert "leftovers of 3 deleted records" in workflows("prune", "--older-than", "1 year")
    assert [row["id"] for table in rows(gone) for row in table] in ([], [newer.pk])
    assert rows(here) == before
    assert Job.objects.filter(pk=newer.pk).exists()


def test_spent_permits_and_old_batches_go():
    failed_hampers(1)
    workflows("retry", "--background", "--yes")
    drain()
    Batch.objects.update(finished_at=timezone.now() - timedelta(days=10))
    failed_hampers(1)
    workflows("retry", "--background", "--yes")
    Permit.objects.bulk_create([Permit(rate="r", expires=time.time() + n) for n in (-2, -1, 600)])
    workflows("prune", "--older-than", "1 week", "--batch-size", 1)
    assert (Permit.objects.count(), Batch.objects.get().finished_at) == (1, None)


def test_a_dry_run_counts_what_the_real_one_deletes():
    collected(3)
    long_ago()
    foretold = workflows("prune", "--before", "2 weeks ago", "--dry-run", "--batch-size", 2)
    done = workflows("prune", "--before", "2 weeks ago")
    assert foretold.startswith("Would prune 3 runs")
    assert done.startswith("Pruned 3 runs")
    assert foretold.splitlines()[1:] == done.splitlines()[1:]


def test_naming_a_workflow_spares_the_others():
    [hamper], keg = collected(1), Keg.objects.create()
    drain()
    long_ago()
    workflows("prune", "kegs", "--older-than", "1d")
    assert (bool(keg.workflow.history), bool(hamper.workflow.history)) == (False, True)


@pytest.mark.parametrize(
    ("age", "why"), [("6m", "minutes or months"), ("90", "no unit"), ("2999-01-01", "future")]
)
def test_an_age_that_could_cost_recent_history_is_refused(age, why):
    assert why in str(refused("prune", "--older-than", age)[0])


def test_the_schedule_starts_no_second_pruning_while_one_is_under_way():
    old = collected(2)
    long_ago()
    schedules.prune("90 days")
    schedules.prune(timedelta(days=90))
    assert Job.objects.count() == 1
    drain()
    assert not any(rows(old))
    assert not Job.objects.exists()


def test_runs_that_are_already_pruned_cost_nothing(django_assert_max_num_queries):
    hampers(50, state="collected")
    long_ago()
    workflows("prune", "--older-than", "1d")
    with django_assert_max_num_queries(25):
        pruning.plan("1d", size=1).run("default", bool)


@pytest.mark.django_db(transaction=True)
def test_a_django_q2_schedule_prunes_on_a_real_cluster(cluster):
    old = collected(2)
    long_ago()
    func = "workflows.contrib.schedules.prune"
    Schedule.objects.create(func=func, args="'90 days'", schedule_type=Schedule.DAILY)
    # As the cluster's own scheduler does, every 30 s.
    scheduler()
    cluster()
    wait_until(lambda: not any(rows(old)))
