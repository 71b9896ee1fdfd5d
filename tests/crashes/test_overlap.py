"""Under a backlog, a worker has several steps under way. None may suffer for another."""

from contextlib import closing

import pytest
from django.db import connection, transaction
from django.db.models import Count, Sum

from tests.apps.crashes import acts, ledger
from tests.apps.crashes.models import Counter, Lap, Payment
from tests.crashes.watching import assert_paid_once, backends, begun, run_task, settled
from tests.support.waiting import wait_until
from workflows.models import History, Job

pytestmark = pytest.mark.postgres


@pytest.fixture
def track(start):
    """A backlog of laps, and a cluster with one free worker: any other waits for the flag "go"."""

    def start_laps(workers=2, first=(), **options):
        cluster = start(workers=workers, timeout=300, retry=600, **options)
        if workers > 1:
            run_task("keeps a worker busy", "wait")
        if first:
            run_task("in the free worker", *first)
        Lap.objects.bulk_create(Lap() for _ in range(8))
        return cluster

    return start_laps


def surprise(*what):
    """Has a step do this while its worker holds other records. Returns it, and their keys."""
    ledger.write("surprise", acts=what)
    (seen,) = wait_until(lambda: ledger.read("surprised"), 60)
    assert seen.on_main_thread
    assert len(seen.others) <= 3
    return Lap.objects.get(pk=seen.record), seen.others


def finish(but=()):
    """Every lap of every record has committed once, and only those in `but` failed."""
    ledger.set_flag("stop")
    wait_until(lambda: not Job.objects.exists(), 60)
    for lap in Lap.objects.annotate(splits=Count("split")):
        moves = lap.workflow.history.filter(triggered_by="automatic").count()
        assert lap.laps == lap.splits == moves
        assert lap in but or lap.state == "done", lap.workflow.error


def after_laps(count):
    goal = History.objects.count() + count
    wait_until(lambda: History.objects.count() > goal, 60)


def test_steps_overlap_on_connections_that_close_with_the_backlog(track):
    track()
    surprise()
    busy = backends()
    finish()
    wait_until(lambda: backends() <= busy - 3)


def test_a_step_that_writes_to_the_records_beside_it_does_not_wait_for_ever(track):
    track()
    _, others = surprise("nudge_the_others")
    finish()
    assert Lap.objects.aggregate(n=Sum("nudges"))["n"] == len(others)


def test_a_slow_step_lets_go_of_the_records_beside_it(track):
    track()
    _, others = surprise("wait:enough")
    wait_until(lambda: Job.objects.filter(worker__isnull=False).count() == 1)
    with transaction.atomic():
        assert len(Lap.objects.select_for_update(nowait=True).filter(pk__in=others)) == len(others)
    assert not Job.objects.filter(crashes__gt=0).exists()
    ledger.set_flag("enough")
    finish()


@pytest.mark.parametrize(
    ("act", "exception"),
    [
        ("fail", "ValueError"),
        ("spin", "TimeLimitExceeded"),
        ("hog", "TimeLimitExceeded"),
        ("point_at_counter:404", "IntegrityError"),
    ],
)
def test_a_step_or_a_commit_that_goes_wrong_fails_its_own_record_alone(track, act, exception):
    track(TIME_LIMIT=3)
    failing, _ = surprise(act)
    assert settled(failing).workflow.error.exception.endswith(exception)
    after_laps(50)
    finish(but=[failing])


@pytest.mark.parametrize("beside", [(), ("speak_at_commit", "slow_the_next")])
def test_a_commit_that_waits_for_a_lock_meets_its_time_limit(track, beside):
    counter, other = Counter.objects.create(), connection.copy()
    cluster = track(TIME_LIMIT=3)
    workers = cluster.worker_pids
    with closing(other), other.cursor() as cursor:
        cursor.execute("BEGIN; SELECT * FROM crashes_counter FOR UPDATE")
        waiting, _ = surprise(*beside, f"point_at_counter:{counter.pk}")
        assert settled(waiting).workflow.error.exception.endswith("TimeLimitExceeded")
    finish(but=[waiting])
    assert cluster.worker_pids == workers


@pytest.mark.parametrize(
    "act",
    [
        "die",
        "sql:SELECT pg_terminate_backend(pg_backend_pid())",
        "sql:SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND state = 'idle in transaction'",
    ],
)
def test_a_death_or_a_cut_connection_costs_no_step_an_attempt(track, act):
    track()
    surprise(act)
    after_laps(100)
    finish()


def test_each_connection_is_set_up_by_the_projects_receiver(track):
    track(first=["name_each_connection"])
    surprise()
    assert backends("application_name = 'named'") == 4
    finish()


@pytest.mark.parametrize("act", ["after_commit:0", "listen_to_moves"])
def test_a_steps_hooks_and_receivers_run_before_any_other_step(track, act):
    track()
    surprise(act)
    finish()
    assert ledger.read("after the commit")[0].at < ledger.read("another step")[0].at


def test_a_connector_gets_its_turn_and_the_connections(track):
    track()
    surprise()
    payment = Payment.objects.create(plan={"charge": ["wait:reply"]})
    begun(payment, "charge")
    after_laps(100)
    assert max(backends("state = 'idle in transaction'") for _ in range(50)) <= 1
    ledger.set_flag("reply")
    assert_paid_once(payment)
    finish()


def assert_no_overlap():
    ledger.write("surprise", acts=[])
    after_laps(300)
    assert not ledger.is_set("surprised")
    finish()


def test_a_cluster_of_one_worker_runs_one_step_at_a_time(track):
    track(workers=1)
    assert_no_overlap()


def test_steps_do_not_overlap_at_a_stricter_isolation_level(track, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", r"-c default_transaction_isolation=repeatable\ read")
    track()
    assert_no_overlap()


def test_steps_take_no_more_connections_from_a_database_that_has_few_left(track):
    limit = f"ALTER DATABASE {connection.settings_dict['NAME']} CONNECTION LIMIT"
    acts.sql(f"{limit} 4")  # It does not bind a superuser.
    try:
        track()
        assert_no_overlap()
    finally:
        acts.sql(f"{limit} -1")


def test_a_commit_that_fails_beside_a_slow_step_is_recorded_on_the_main_thread(track):
    track()
    failing, _ = surprise("point_at_counter:404", "note_the_saving_threads", "slow_the_next")
    assert settled(failing).state == "failed"
    finish(but=[failing])
    assert {save.on_main_thread for save in ledger.read("saves")} == {True}
