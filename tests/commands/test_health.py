import pytest
from django.db.models import Count, F

from tests.apps.depot.helpers import age_jobs, by_sql, failed_hampers, hampers, live_worker
from tests.apps.depot.models import ColdKeg, Hamper, Keg
from workflows.models import Job, Worker
from workflows.operations import health, pauses
from workflows.testing import drain

pytestmark = pytest.mark.django_db


def states(records):
    return {state.name: state for state in health.of_workflow(records).states}


def test_overdue_work_is_stalled_only_while_no_worker_is_alive():
    hampers(1)
    assert not health.pulse("default").stalled
    age_jobs(60)
    assert health.pulse("default").stalled
    live_worker()
    assert not health.pulse("default").stalled
    Worker.objects.update(heartbeat=F("heartbeat") - 60)
    assert health.pulse("default").stalled


def test_a_job_that_a_dead_worker_had_claimed_is_overdue_too():
    hampers(1)
    age_jobs(60)
    Job.objects.update(worker=7)
    assert health.pulse("default").stalled


def test_a_paused_step_is_not_overdue_but_shows_its_backlog():
    hampers(2)
    age_jobs(60)
    pauses.pause(Hamper._workflow_graph, "weigh", "default", reason="new scale")
    assert not health.pulse("default").stalled
    weigh = states(Hamper.objects.all())["weigh"]
    assert (weigh.backlog.value, weigh.pause.reason) == (2, "new scale")
    assert weigh.oldest_wait >= 60


def test_a_lane_that_no_live_worker_knows_is_named():
    hampers(2)
    live_worker()
    Job.objects.filter(pk=Job.objects.first().pk).update(lane="depot.hamper/x_ray")
    assert health.pulse("default").unserved == ("depot.hamper/x_ray",)


def test_it_tells_unstarted_stranded_and_jobless_records_apart():
    failed_hampers(1)
    lost, gone, _fine = hampers(3)
    legacy, old, _held = hampers(3, held=True)
    Job.objects.filter(record=lost.pk).delete()
    by_sql(gone, state="x_ray")
    by_sql(legacy, state="archived")
    by_sql(old, state="")
    report = health.of_workflow(Hamper.objects.all())
    weigh = report.states[0]
    assert (weigh.records.value, weigh.unstarted.value, weigh.jobless.value) == (3, 1, 1)
    assert [(state.name, state.stranded.value) for state in report.unknown] == [("x_ray", 1)]
    assert (report.failures.value, report.stateless.value) == (1, 1)


def test_a_queryset_limits_every_figure():
    failed_hampers(2, region="south")
    hampers(3, region="south")
    age_jobs(60)
    hampers(1)
    mine = Hamper.objects.filter(region="north").annotate(Count("id")).order_by("weight")
    report = health.of_workflow(mine)
    assert (report.total("records").value, report.total("backlog").value) == (1, 1)
    assert report.states[0].oldest_wait < 60
    assert not report.failures
    assert not health.of_workflow(Hamper.objects.none()).total("backlog")


def test_a_childs_rows_are_not_strays_of_its_parent():
    ColdKeg.objects.create(owner="ada")
    drain(until="chill")
    Keg.objects.create(owner="ada")
    parent = health.of_workflow(Keg.objects.filter(owner="ada"))
    assert (parent.total("records").value, parent.total("backlog").value) == (1, 1)
    assert not parent.unknown
    assert not parent.total("jobless")
    assert states(ColdKeg.objects.filter(owner="ada"))["chill"].backlog.value == 1


def test_counts_stop_at_their_cap_and_say_so(monkeypatch):
    monkeypatch.setattr(health, "END_CAP", 3)
    hampers(5, state="collected")
    hampers(3, state="returned")
    found = states(Hamper.objects.all())
    assert (str(found["collected"].records), str(found["returned"].records)) == ("3+", "3")
