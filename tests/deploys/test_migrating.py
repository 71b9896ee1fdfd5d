from datetime import timedelta
from itertools import pairwise

import pytest
from django.apps import apps
from django.db import connection, migrations
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.state import ModelState, ProjectState
from django.utils import timezone

from tests.apps.core import script
from tests.apps.core.models import Errand
from tests.apps.depot.helpers import by_sql, failed_hampers, hampers, refused, states_of, workflows
from tests.apps.depot.models import ColdKeg, Keg
from tests.support.runs import fresh, path
from workflows import Fail, PermanentError, WorkflowError
from workflows.migrating import DeleteWorkflow, MoveRecords, RenameState, RenameWorkflow
from workflows.models import Execution, Failure, History, Job, Pause
from workflows.operations import renaming
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db(transaction=True)


def migrate(operation, *, back=False, app="depot", installed=("workflows", "auth", "contenttypes")):
    migration = migrations.Migration("0002_change", app)
    migration.operations = [operation]
    state = ProjectState()
    for label in (app, *installed):
        for model in apps.get_app_config(label).get_models():
            state.add_model(ModelState.from_model(model))
    with connection.schema_editor() as editor:
        (migration.unapply if back else migration.apply)(state, editor)


def stored():
    rows = [row for t in (Job, Failure, Execution, History, Pause) for row in t.objects.values()]
    return sorted(repr({**row, "claim": None}) for row in rows)


def is_chain(record):
    return all(a.to_state == b.from_state for a, b in pairwise(record.workflow.history))


@pytest.mark.parametrize("state", ["weigh", "book_courier", "on_shelf", "returned"])
def test_a_rename_leaves_the_old_name_nowhere_and_can_be_taken_back(state, monkeypatch):
    monkeypatch.setattr(renaming, "BATCH", 2)
    monkeypatch.setattr(renaming, "_ID_RANGE", 7)
    script.plan("book_courier", TimeoutError(), PermanentError("no"), None, None)
    retrying, failed, resting, undoing = hampers(4)
    drain()
    undoing.abandon()
    made = [retrying, failed, resting, undoing, *hampers(3)]
    workflows("pause", "hamper")
    Failure.objects.update(traceback="")
    History.objects.update(traceback="")
    before, states = stored(), states_of(made)
    assert state in "".join(before)

    migrate(RenameState("Hamper", state, "other"))
    assert states_of(made) == [name.replace(state, "other") for name in states]
    assert [row for row in stored() if state in row.replace('"returned":', "")] == []
    assert all(map(is_chain, made))

    migrate(RenameState("Hamper", state, "other"), back=True)
    assert (stored(), states_of(made)) == (before, states)


def test_an_error_handler_still_knows_whose_failure_it_handles():
    script.plan("fetch", KeyError("gone"))
    script.plan("recover", Fail("no luck"))
    errand = Errand.objects.create()
    drain(until="recover")
    migrate(RenameState("Errand", "fetch", "get"), app="core")
    drain()
    assert script.calls["recover"][0].error.step_name == "get"
    failure = errand.workflow.failure
    assert (failure.retry_to, failure.lane) == ("get", "core.errand/get")


def test_a_worker_that_had_claimed_a_job_loses_it():
    hampers(1)
    Job.objects.update(worker=7, claim=3)
    migrate(RenameState("Hamper", "weigh", "other"))
    assert Job.objects.get().worker is None
    assert Job.objects.get().claim > 3


def test_a_rename_on_a_parent_reaches_its_heirs():
    made = [Keg.objects.create(), ColdKeg.objects.create()]
    migrate(RenameState("Keg", "seal", "close"))
    assert states_of(made) == ["close", "close"]
    assert {job.lane for job in Job.objects.all()} == {"depot.keg/close", "depot.coldkeg/close"}


def test_moved_records_get_the_work_of_their_new_state_and_a_history_entry():
    [failed], [running], [unstarted] = failed_hampers(1), hampers(1), hampers(1, held=True)
    workflows("pause", "hamper", "weigh")
    migrate(RenameState("Hamper", "weigh", "x_ray"))
    out = refused("check")[1]
    assert "depot.Hamper 'x_ray': 1 record in a state that the code does not have" in out
    assert "1 record whose retry would go to 'x_ray'" in out

    migrate(MoveRecords("Hamper", "x_ray", "book_courier", reason="No more X-rays."))
    assert "match the code" in workflows("check")
    assert Pause.objects.get().step == "book_courier"
    assert (running.workflow.history.last().reason, is_chain(running)) == ("No more X-rays.", True)
    assert (fresh(unstarted).state, unstarted.workflow.status) == ("book_courier", "unstarted")
    workflows("resume", "hamper")
    failed.retry()
    drain()
    assert states_of([failed, running]) == ["on_shelf", "on_shelf"]


def test_a_move_sets_timers_opens_a_review_and_compensates_as_any_move_does():
    [timed] = hampers(1, collect_by=timezone.now() + timedelta(hours=1))
    migrate(MoveRecords("Hamper", "weigh", "on_shelf"))
    advance(3700)
    assert path(timed)[1:] == [("on_shelf", "manual"), ("returned", "timeout")]
    [booked] = hampers(1)
    drain()
    migrate(MoveRecords("Hamper", "on_shelf", "failed"))
    assert (booked.workflow.status, booked.workflow.jobs.count()) == ("failed", 0)
    migrate(MoveRecords("Hamper", "failed", "abandoned"))
    drain()
    assert (len(script.calls["cancel_courier"]), Failure.objects.count()) == (1, 0)


def test_a_result_that_a_removed_step_never_applied_reaches_the_inbox():
    [hamper] = hampers(1)
    drain(until="book_courier")
    job = Job.objects.get()
    about = {"model": job.model, "record": job.record, "lane": job.lane, "key": job.key}
    Execution.objects.create(step="book_courier", version=2, outcome="returned", **about)
    Job.objects.update(calling=True)
    migrate(RenameState("Hamper", "book_courier", "x_ray"))
    migrate(MoveRecords("Hamper", "x_ray", "collected"))
    drain()
    assert (hamper.workflow.failure.kind, Job.objects.count()) == ("unapplied", 0)


def test_a_move_to_a_state_that_is_gone_matters_only_if_there_are_records():
    migrate(MoveRecords("Hamper", "x_ray", "long_gone"))
    [hamper] = hampers(1)
    by_sql(hamper, state="x_ray")
    with pytest.raises(WorkflowError, match="'long_gone', which is not a state"):
        migrate(MoveRecords("Hamper", "x_ray", "long_gone"))
    assert states_of([hamper]) == ["x_ray"]


def test_a_move_is_irreversible_unless_it_says_to_leave_the_records():
    with pytest.raises(IrreversibleError):
        migrate(MoveRecords("Hamper", "x_ray", "weigh"), back=True)
    migrate(MoveRecords("Hamper", "x_ray", "weigh", leave_on_reverse=True), back=True)


def test_a_migration_that_lacks_the_dependency_is_told_so():
    with pytest.raises(WorkflowError, match="0001_initial"):
        migrate(RenameState("Hamper", "weigh", "other"), installed=())


def test_a_renamed_model_takes_its_runs_along_and_a_deleted_one_leaves_nothing():
    failed_hampers(1)
    hampers(1)
    drain()
    workflows("pause", "hamper")
    Failure.objects.update(traceback="")
    before = stored()
    migrate(RenameWorkflow("Hamper", "post.Packet"))
    assert [row for row in stored() if "depot.hamper" in row] == []
    assert "post.packet: 2 records of a workflow that the code does not have" in refused("check")[1]
    migrate(RenameWorkflow("Hamper", "post.Packet"), back=True)
    assert stored() == before
    migrate(DeleteWorkflow("Hamper"))
    assert stored() == []
