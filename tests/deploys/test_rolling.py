"""Two releases of an app, with real migrations and real clusters."""

import pytest

from tests.deploys.releases import Release, meals, uninstall
from tests.support.waiting import wait_until
from workflows.models import Execution, Failure, History, Job

pytestmark = pytest.mark.slow
# Work counts as stray after 12 leases.
QUICK = {"workflows": {"LEASE": 1}, "q_cluster": {"workers": 1}}


def step(name, then):
    return f"""
    @step(next={then!r})
    def {name}(self, ctx):
        self.log += f"{name}:{{RELEASE}} "
    """


@pytest.fixture
def release(tmp_path, transactional_db):
    yield lambda name, *body, after=None: Release(tmp_path / name, "".join(body), after)
    uninstall()


def test_an_old_worker_leaves_a_new_step_to_a_new_worker(release, cluster):
    old = release("old", step("cook", "served"))
    new = release("new", step("wash", "cook"), step("cook", "served"), after=old)
    cluster(**old.options)
    new.run("Meal.objects.create(); Meal.objects.create(state='cook')")
    wait_until(lambda: meals()[1] == ("served", "cook:old "))
    job = Job.objects.get()
    assert (job.lane, job.claim, Failure.objects.count()) == ("kitchen.meal/wash", 0, 0)

    cluster(**new.options)
    new.run("Meal.objects.bulk_create([Meal() for _ in range(100)])")
    wait_until(lambda: {state for state, _log in meals()} == {"served"})
    logs = {log for _state, log in meals()[2:] + meals()[:1]}
    assert logs <= {"wash:new cook:new ", "wash:new cook:old "}
    assert not Failure.objects.exists()


def test_records_of_removed_states_are_counted_reach_the_inbox_and_block_nothing(release, cluster):
    cooling = "\n    cooling = Wait(timers=[Timeout(9999, to='served')])"
    old = release("old", step("fry", "cooling"), cooling)
    new = release("new", step("cook", "served"), after=old)
    old.run("Meal.objects.bulk_create([Meal(), Meal(), Meal(state='cooling')])")
    check = new.manage("workflows", "check", check=False)
    assert check.returncode == 1
    assert "kitchen.Meal 'fry': 2 records in a state" in check.stdout
    assert "kitchen.Meal 'cooling': 1 record in a state" in check.stdout

    cluster(**new.options, **QUICK)
    new.run("Meal.objects.create()")
    wait_until(lambda: meals()[3] == ("served", "cook:new "))
    wait_until(lambda: Failure.objects.filter(kind="stray").count() == 3, 90)

    # The new column is not there yet when the records move.
    models = new.migrations.parent / "models.py"
    models.write_text(models.read_text() + "    salt = models.IntegerField(null=True)\n")
    new.add_migration(
        "RenameState('Meal', 'fry', 'cook'), MoveRecords('Meal', 'cooling', 'cook'), "
        "migrations.AddField('Meal', 'salt', models.IntegerField(null=True))"
    )
    new.run("call_command('workflows', 'check'); call_command('migrate', 'kitchen')")
    wait_until(lambda: meals() == [("served", "cook:new ")] * 4)
    assert not Failure.objects.exists()


def test_a_call_in_flight_during_a_rename_is_applied_and_not_made_again(release, cluster, tmp_path):
    gate, calls = tmp_path / "gate", tmp_path / "calls"
    body = f"""
    @connector(next="served")
    def NAME(self, ctx):
        with open({str(calls)!r}, "a") as calls:
            print(ctx.idempotency_key, file=calls)
        while not pathlib.Path({str(gate)!r}).exists():
            time.sleep(0.02)
        self.log = RELEASE
    """
    old = release("old", body.replace("NAME", "order"))
    new = release("new", body.replace("NAME", "buy"), after=old)
    new.add_migration("RenameState('Meal', 'order', 'buy')")
    old.run("Meal.objects.create()")
    cluster(**old.options)
    wait_until(calls.exists)
    new.manage("migrate", "kitchen")
    gate.touch()
    wait_until(lambda: Execution.objects.get().outcome == "returned")

    cluster(**new.options)
    wait_until(lambda: meals() == [("served", "old")] and not Job.objects.exists())
    assert len(calls.read_text().split()) == 1
    assert not Failure.objects.exists()
    moves = History.objects.exclude(triggered_by="ignored").values_list("from_state", "to_state")
    assert list(moves) == [("", "buy"), ("buy", "served")]
