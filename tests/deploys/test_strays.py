import json
import threading

import pytest
from django.db import connection
from django.db.models import F

from tests.apps.depot.helpers import by_sql, hampers, live_worker, states_of
from tests.apps.depot.models import ColdKeg
from workflows.engine import strays
from workflows.models import Failure, Job, Worker
from workflows.testing import drain

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _no_patience(monkeypatch, settings):
    settings.WORKFLOWS = {"LEASE": 600}
    monkeypatch.setattr(strays, "patience", lambda: 0)
    monkeypatch.setattr(strays, "_watched", {})


def worker_without(name):
    row = Worker.objects.filter(pk=live_worker())
    knows = json.loads(row.get().knows)
    hamper = knows["depot.hamper"]
    hamper.update({part: [one for one in hamper[part] if name not in one] for part in hamper})
    row.update(knows=json.dumps(knows))


def test_records_in_a_state_that_nobody_knows_enter_the_inbox_once_and_can_be_abandoned():
    lost, fine = hampers(2, state="on_shelf")
    [legacy] = hampers(1, held=True)
    by_sql(lost, state="in_cellar")
    by_sql(legacy, state="archived")
    live_worker()
    assert (strays.sweep("default"), strays.sweep("default")) == (1, 0)
    assert (lost.workflow.status, fine.workflow.status) == ("failed", "waiting")
    assert "'in_cellar'" in lost.workflow.error.message
    lost.abandon()
    assert not Failure.objects.exists()


def test_only_due_work_of_an_unknown_lane_is_stray_and_a_claim_closes_its_failure():
    due, later = hampers(2, state="on_shelf")
    due.workflow.jobs.filter(lane__endswith="remind").update(due=0)
    worker_without("remind")
    assert strays.sweep("default") == 1
    assert (due.workflow.failure.kind, later.workflow.failure) == ("stray", None)
    drain()
    assert not Failure.objects.exists()


def test_a_failure_closes_when_a_worker_knows_the_state_again():
    hampers(2, state="on_shelf")
    worker_without("on_shelf")
    assert strays.sweep("default") == 2
    live_worker()
    strays.sweep("default")
    assert not Failure.objects.exists()


def test_nothing_opens_while_no_worker_is_alive():
    hampers(1)
    worker_without("weigh")
    Worker.objects.update(heartbeat=F("heartbeat") - 6000)
    assert strays.sweep("default") == 0


def test_patience_counts_from_when_it_became_unknown_and_not_from_when_it_fell_due(monkeypatch):
    monkeypatch.setattr(strays, "patience", lambda: 180)
    hampers(1)
    Job.objects.update(due=0)
    worker_without("weigh")
    assert strays.sweep("default") == 0
    for watch in strays._watched["default"].values():
        watch.since -= 181
    assert strays.sweep("default") == 1


def test_the_work_of_a_model_that_no_worker_has_is_stray_too():
    Job.objects.create(model="new.thing", record="1", lane="new.thing/go", kind="step", due=0)
    live_worker()
    assert (strays.sweep("default"), Failure.objects.get().model) == (1, "new.thing")


def test_a_sweep_is_bounded_and_the_next_goes_on(monkeypatch):
    monkeypatch.setattr(strays, "BATCH", 2)
    monkeypatch.setattr(strays, "MOST", 4)
    hampers(5, state="on_shelf")
    worker_without("on_shelf")
    assert [strays.sweep("default") for _ in range(3)] == [4, 1, 0]


def test_a_childs_own_state_is_no_stray_of_its_parent():
    keg = ColdKeg.objects.create()
    drain(until="chill")
    live_worker()
    assert (strays.sweep("default"), states_of([keg])) == (0, ["chill"])


@pytest.mark.django_db(transaction=True)
def test_sweeps_that_run_at_once_open_one_failure_a_record(monkeypatch):
    monkeypatch.setattr(strays, "BATCH", 5)
    hampers(60)
    worker_without("weigh")
    opened, together = [], threading.Barrier(3)

    def sweep():
        together.wait()
        opened.append(strays.sweep("default"))
        connection.close()

    threads = [threading.Thread(target=sweep) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(opened) == 3
    monkeypatch.setattr(strays, "_watched", {})
    assert sum(opened) + strays.sweep("default") == Failure.objects.count() == 60
