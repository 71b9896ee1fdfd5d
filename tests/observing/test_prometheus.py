import subprocess
import sys
import urllib.request

import pytest
from django.conf import settings
from django.db import OperationalError
from prometheus_client.parser import text_string_to_metric_families

from tests.apps.core.models import Courier
from tests.apps.depot.helpers import age_jobs, failed_hampers, hampers, workflows
from tests.apps.depot.models import Hamper
from tests.support.cluster import ROOT, django_environment
from tests.support.servers import HOST, free_port
from tests.support.waiting import wait_until
from workflows.contrib.prometheus import counters, views
from workflows.operations import health


def value(text, name, **labels):
    samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
    found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(found) if found else None


def test_gauges_show_what_is_stored(db, rf):
    failed_hampers(2)
    hampers(3)
    age_jobs(60)
    workflows("pause", "hamper", "book_courier")
    text = views.metrics(rf.get("/")).content.decode()
    ours = {"workflow": "depot.Hamper"}
    assert value(text, "workflows_failures_open", **ours) == 2
    assert value(text, "workflows_backlog", state="weigh", **ours) == 3
    assert value(text, "workflows_oldest_wait_seconds", state="weigh", **ours) >= 60
    assert value(text, "workflows_paused", state="book_courier", **ours) == 1
    assert [value(text, f"workflows_{name}") for name in ("up", "workers", "stalled")] == [1, 0, 1]


def test_a_database_that_is_down_is_reported_and_fails_no_scrape(rf, monkeypatch):
    def down(db):
        raise OperationalError("connection refused")

    monkeypatch.setattr(health, "pulse", down)
    text = views.metrics(rf.get("/")).content.decode()
    assert (value(text, "workflows_up"), value(text, "workflows_workers")) == (0, None)


def test_a_check_warns_when_the_processes_share_no_directory(monkeypatch, tmp_path):
    monkeypatch.setenv(counters.DIRECTORY, str(tmp_path / "missing"))
    assert [one.id for one in counters.check_directory()] == ["workflows_prometheus.W001"]
    monkeypatch.setenv(counters.DIRECTORY, str(tmp_path))
    assert counters.check_directory() == []


@pytest.mark.slow
def test_counters_add_up_across_the_processes_of_clusters_dead_ones_too(cluster, tmp_path):
    (directory := tmp_path / "metrics").mkdir()
    options = {
        "settings": {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "workflows.contrib.prometheus"]},
        "env": {counters.DIRECTORY: str(directory)},
    }
    port = free_port()
    command = [sys.executable, "-m", "django", "workflows_metrics", "--port", str(port)]
    environment = django_environment(**options)

    def scrape():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{HOST}:{port}/metrics") as response:
            return response.read().decode()

    def shelved():
        return value(scrape(), "workflows_transitions_total", target="on_shelf")

    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as exporter:
        try:
            hampers(30)
            first = cluster(**options)
            assert b"Serving" in exporter.stdout.readline()
            wait_until(lambda: shelved() == 30, interval=0.2)
            first.stop()
            hampers(20)
            courier = Courier.objects.create(log=tmp_path / "log")
            cluster(**options)
            wait_until(lambda: courier.workflow.status == "unsuccessful" and shelved() == 50)
            wait_until(lambda: value(scrape(), "workflows_attempts_failed_total") == 3)
            text = scrape()
        finally:
            exporter.kill()
    assert Hamper.objects.filter(state="on_shelf").count() == 50
    runs = "workflows_handler_seconds_count"
    assert value(text, runs, step="book_courier", outcome="returned") == 50
    assert value(text, runs, step="deliver", outcome="raised") == 3
    assert value(text, "workflows_workers") == 2
