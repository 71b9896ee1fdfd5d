import re
import sqlite3
from pathlib import Path

import pytest
from django.core import checks
from django.db import connection, connections

from tests.checks.support import assert_reports
from tests.support.cluster import ROOT, manage
from workflows.checks import check_project, check_workflow
from workflows.definition import registry

OURS = "workflows.broker.Broker"
STOCK = "django_q.brokers.orm.ORM"


def test_every_installed_workflow_passes():
    found = [one for graph in registry.graphs().values() for one in check_workflow(graph)]
    assert [one for one in found if one.is_serious()] == []
    assert checks.run_checks(tags=["workflows"]) == []


def test_manage_py_check_fails_with_the_cure():
    result = manage("check", settings={"Q_CLUSTER": {"broker_class": None}}, check=False)
    assert result.returncode == 1
    assert f"Set Q_CLUSTER['broker_class'] = '{OURS}'." in result.stderr


def test_the_manual_lists_exactly_the_checks_that_exist():
    source = "".join(map(Path.read_text, (ROOT / "workflows/checks").glob("*.py")))
    documented = re.findall(r"^\| ([EW]\d{3}) ", (ROOT / "docs/checks.md").read_text(), re.M)
    assert sorted(documented) == sorted(set(re.findall(r'"([EW]\d{3})"', source)))


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        (None, "E701", "not a dictionary"),
        ({"lease": 5}, "E701", "mean 'LEASE'?"),
        ({"ZZZ": 5}, "E701", "'TIME_LIMIT'"),
        ({"LEASE": "15"}, "E702", "seconds"),
        ({"TIME_LIMIT": 0}, "E702", "over 0"),
        ({"MAX_CRASHES": -1}, "E702", "whole number"),
        ({"CONNECTOR_THREADS": 0}, "E702", "1 or more"),
        ({"DATABASES": "default"}, "E702", "a list"),
        ({"MASK": "no.such.function"}, "E702", "dotted path"),
        ({"BROKER": OURS}, "E702", "your own"),
        ({"DATABASES": ["defualt"]}, "E703", "mean 'default'?"),
    ],
)
def test_a_wrong_workflows_setting_is_named(settings, given, code, words):
    settings.WORKFLOWS = given
    assert_reports(check_project(), code, words)


@pytest.mark.parametrize(
    ("cluster", "code", "words"),
    [
        ({}, "E708", "Write Q_CLUSTER = "),
        ({"orm": "default"}, "E708", OURS),
        ({"orm": "default", "broker_class": "workflows.Broker"}, "E708", OURS),
        ({"orm": "default", "broker_class": STOCK}, "E708", f"WORKFLOWS['BROKER'] = '{STOCK}'"),
        ({"orm": "default", "broker_class": OURS, "sync": True}, "W709", "drain()"),
        ({"orm": "defualt", "broker_class": OURS}, "E710", "mean 'default'?"),
    ],
)
def test_a_cluster_that_would_leave_work_undone_is_named(settings, cluster, code, words):
    settings.Q_CLUSTER = cluster
    assert_reports(check_project(), code, words)


def test_it_is_enough_that_one_alternative_cluster_runs_workflows(settings):
    settings.Q_CLUSTER = {"orm": "default", "ALT_CLUSTERS": {"flows": {"broker_class": OURS}}}
    assert check_project() == []


def test_a_cluster_with_no_orm_needs_the_redis_client(settings, monkeypatch):
    settings.Q_CLUSTER = {"broker_class": OURS}
    assert check_project() == []
    monkeypatch.setattr("workflows.checks.cluster.find_spec", lambda name: None)
    assert_reports(check_project(), "E710", "'orm': 'default'")


def test_django_q_must_be_installed(settings):
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "django_q"]
    assert_reports(check_project(), "E707", "INSTALLED_APPS")


def test_both_django_fsm_distributions_are_refused(tmp_path, monkeypatch):
    (tmp_path / "django_fsm-3.0.1.dist-info").mkdir()
    (tmp_path / "django_fsm-3.0.1.dist-info/METADATA").write_text("Name: django-fsm\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert_reports(check_project(), "E711", "pip uninstall")


def test_another_kind_of_database_is_refused(monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "mysql")
    monkeypatch.setattr(connections["default"], "display_name", "MySQL")
    assert_reports(check_project(), "E704", "'default'", "MySQL")


@pytest.mark.sqlite
def test_an_old_sqlite_is_refused(monkeypatch):
    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 34, 1))
    assert_reports(check_project(), "E704", "3.34.1")


@pytest.mark.sqlite
def test_sqlite_on_default_options_is_only_a_warning(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {})
    assert_reports(check_project(), "W705", "journal_mode=WAL", "IMMEDIATE")
    assert not check_project()[0].is_serious()


def test_a_router_must_let_the_engines_tables_onto_the_records_database(settings):
    class OnlyOurApps:
        def allow_migrate(self, db, app_label, **hints):
            return app_label != "workflows"

    settings.DATABASE_ROUTERS = [OnlyOurApps()]
    assert_reports(check_project(), "E706", "allow_migrate", "--database default")
