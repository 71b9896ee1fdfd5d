"""Other people's settings, each under a real cluster and a second process that shares them."""

import uuid

import dj_database_url
import pytest
from django.db import connection
from django.test import Client
from django.utils import timezone
from django_q.models import Schedule, Task
from django_q.tasks import async_task

from tests.apps.variety.models import Crate, UuidCrate
from tests.support.cluster import manage, wait_until
from tests.support.runs import fresh
from workflows.models import History, Job
from workflows.testing import drain

APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django_q",
    "workflows",
    "tests.apps.variety",
]
SMALL = {"INSTALLED_APPS": APPS, "ROOT_URLCONF": "tests.projects.urls"}


def travel(*aliases, **how):
    calls = "; ".join(f"travel({alias!r})" for alias in aliases)
    manage("shell", "-c", f"from tests.projects.journey import travel; {calls}", **how)


def options(marker, **given):
    return pytest.param({"DATABASES": {"default": {"OPTIONS": given}}}, marks=marker, id=str(given))


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param({"USE_TZ": False, "TIME_ZONE": "Pacific/Chatham"}, id="USE_TZ=False"),
        options(pytest.mark.postgres, pool={"min_size": 1, "max_size": 4}),
        options(pytest.mark.postgres, server_side_binding=True),
        options(pytest.mark.postgres, isolation_level=3),
    ],
)
def test_runs_finish_under_these_settings(cluster, overrides):
    settings = {**SMALL, **overrides}
    running = cluster(settings=settings)
    travel("default", settings=settings)
    assert running.stop() == 0


@pytest.mark.postgres
def test_serializable_workers_spend_no_attempt_on_a_conflict(cluster):
    # Only the workers: a caller at that level must expect conflicts of its own, and repeat.
    cluster(settings={**SMALL, "DATABASES": {"default": {"OPTIONS": {"isolation_level": 4}}}})
    travel("default", settings=SMALL)


@pytest.mark.sqlite
def test_runs_finish_on_sqlites_default_options(new_database, cluster):
    stock = {"init_command": "", "transaction_mode": None, "timeout": 5}
    settings = {**SMALL, "DATABASES": {"default": {"OPTIONS": stock}}}
    how = {"database_url": new_database(), "settings": settings}
    assert "workflows.W705" in manage("check", **how).stderr
    manage("migrate", "--run-syncdb", **how)
    cluster(**how)
    travel("default", **how)


def test_records_live_apart_from_custom_users_behind_a_replica(new_database, cluster, tmp_path):
    (tmp_path / "member_migrations").mkdir()
    (tmp_path / "member_migrations/__init__.py").touch()
    settings = {
        **SMALL,
        "INSTALLED_APPS": [*APPS, "tests.projects.accounts"],
        "AUTH_USER_MODEL": "accounts.Member",
        "MIGRATION_MODULES": {"accounts": "member_migrations"},
        "DATABASES": {name: dj_database_url.parse(new_database()) for name in ("flows", "replica")},
        "DATABASE_ROUTERS": ["tests.projects.routers.LaggingReplica"],
    }
    how = {"database_url": new_database(), "settings": settings, "env": {"PYTHONPATH": tmp_path}}
    manage("makemigrations", "accounts", **how)
    for alias in ("default", "flows", "replica"):
        manage("migrate", "--run-syncdb", "--database", alias, **how)
    cluster(**how)
    travel("flows", **how)
    manage("shell", "-c", "from tests.projects.journey import routed; routed()", **how)


def test_records_with_the_same_keys_run_on_several_databases(new_database, cluster):
    settings = {
        **SMALL,
        "DATABASES": {"shard": dj_database_url.parse(new_database())},
        "WORKFLOWS": {"DATABASES": ["shard"]},
    }
    manage("migrate", "--run-syncdb", "--database", "shard", settings=settings)
    cluster(settings=settings)
    travel("shard", "default", settings=settings)


def test_under_atomic_requests_a_view_that_fails_starts_and_moves_nothing(
    transactional_db, settings, monkeypatch
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    settings.ROOT_URLCONF = "tests.projects.urls"
    client, key = Client(raise_request_exception=False), uuid.uuid4()
    assert client.post(f"/create/{key}/crash").status_code == 500
    assert not any(model.objects.exists() for model in (UuidCrate, Job, History))
    assert client.post(f"/create/{key}/fine").status_code == 200
    drain()
    assert client.post(f"/sign/{key}/crash").status_code == 500
    crate = UuidCrate.objects.get()
    assert (crate.state, crate.workflow.jobs.count()) == ("transit", 1)
    assert client.post(f"/sign/{key}/fine").status_code == 200
    assert (fresh(crate).state, crate.workflow.jobs.count()) == ("delivered", 0)


def result_of(name, timeout=30):
    return wait_until(lambda: Task.objects.filter(func=name).first(), timeout, interval=0.1).result


def test_alternative_clusters_keep_their_queues_and_need_not_run_workflows(cluster):
    alternatives = {"ALT_CLUSTERS": {"reports": {"broker_class": None}}}
    crate = Crate.objects.create()
    async_task("math.floor", 1.5)
    async_task("math.ceil", 1.5, cluster="reports")

    cluster(q_cluster=alternatives, env={"Q_CLUSTER_NAME": "reports"})
    assert result_of("math.ceil") == 2
    assert (Task.objects.count(), fresh(crate).state) == (1, "pack")

    cluster(q_cluster=alternatives)
    assert result_of("math.floor") == 1
    wait_until(lambda: fresh(crate).state == "transit")
    assert Task.objects.count() == 2


@pytest.mark.slow
@pytest.mark.sqlite  # Once is enough: django-q2 first looks at schedules after 30 s.
def test_the_projects_own_schedules_still_fire(cluster):
    Schedule.objects.create(func="math.sqrt", args="9", next_run=timezone.now())
    cluster()
    assert result_of("math.sqrt", timeout=90) == 3
