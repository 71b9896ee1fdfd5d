import pytest

from tests.apps.variety.models import Crate, UuidCrate
from tests.support.runs import fresh
from tests.support.waiting import wait_until
from workflows.models import Execution, Failure, Job
from workflows.testing import drain

DAMAGE = [
    {"data": "{not json"},
    {"data": "[1]"},
    {"data": '{"error": {"surprise": 1}}'},
    {"data": '{"error": 5}', "crashes": 1},
]


@pytest.mark.parametrize("damage", DAMAGE, ids=str)
@pytest.mark.parametrize("state", ["pack", "send"])
def test_an_unreadable_job_fails_its_own_record_which_a_retry_then_finishes(db, state, damage):
    before, damaged, after = (Crate.objects.create(state=state) for _ in range(3))
    damaged.workflow.jobs.update(**damage)
    drain()
    assert [fresh(crate).state for crate in (before, after)] == ["transit", "transit"]
    assert list(Crate.objects.failed()) == [damaged]
    damaged.retry()
    drain()
    assert (fresh(damaged).state, damaged.workflow.status) == ("transit", "waiting")


def test_an_unreadable_job_does_not_break_its_records_page(db):
    crate = Crate.objects.create()
    crate.workflow.jobs.update(data="{not json")
    assert (crate.workflow.status, crate.workflow.error) == ("running", None)


@pytest.mark.parametrize("model", [Crate, UuidCrate])
def test_a_job_whose_key_is_unreadable_blocks_no_other_record_or_query(db, model):
    damaged, sound = model.objects.create(), model.objects.create(broken=True)
    damaged.workflow.jobs.update(record="not a key")
    drain()
    assert list(model.objects.failed(step="send")) == [sound]
    assert sound in model.objects.failed()
    assert not Job.objects.filter(record="not a key").exists()


def test_an_unreadable_result_fails_its_own_record(db):
    damaged, sound = (Crate.objects.create(state="send") for _ in range(2))
    job = damaged.workflow.jobs.get()
    about = {name: getattr(job, name) for name in ("model", "record", "lane", "key", "version")}
    Execution.objects.create(
        **about, step="send", outcome="returned", result="{", created_at=damaged.state_entered_at
    )
    drain()
    assert (damaged.workflow.status, fresh(sound).state) == ("failed", "transit")
    damaged.retry(replay=False)
    drain()
    assert fresh(damaged).state == "transit"


def test_a_cluster_works_on_past_unreadable_jobs(cluster):
    damaged = [Crate.objects.create() for _ in DAMAGE]
    for crate, damage in zip(damaged, DAMAGE, strict=True):
        crate.workflow.jobs.update(**damage)
    Crate.objects.create().workflow.jobs.update(record="not a key")
    Crate.objects.create().workflow.jobs.update(lane="")
    sound = Crate.objects.create()
    cluster()
    wait_until(lambda: fresh(sound).state == "transit")
    wait_until(lambda: Failure.objects.filter(record__in=[c.pk for c in damaged]).count() == 4)
