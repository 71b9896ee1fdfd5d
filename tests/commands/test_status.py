import json
import re

import pytest

from tests.apps.depot.helpers import (
    age_jobs,
    failed_hampers,
    hampers,
    live_worker,
    refused,
    states_of,
    workflows,
)
from tests.support.cluster import manage
from workflows.models import Pause, Worker
from workflows.testing import drain

pytestmark = pytest.mark.django_db


def test_status_shows_each_occupied_state():
    failed_hampers(2)
    hampers(3)
    age_jobs(600)
    live_worker()
    out = workflows("status", "hamper")
    assert "1 live worker on" in out
    assert "depot.Hamper: 2 in the inbox" in out
    assert re.search(r"weigh +3 +3 +10 min", out)
    assert "Keg" not in out


def test_status_fails_with_its_json_intact_when_work_is_overdue_and_no_worker_alive():
    hampers(2)
    age_jobs(60)
    error, out = refused("status", "--json")
    assert (error.returncode, "qcluster" in str(error)) == (1, True)
    report = json.loads(out)
    weigh = report["databases"]["default"]["workflows"]["depot.Hamper"]["states"]["weigh"]
    assert (report["healthy"], weigh["backlog"], weigh["capped"]) == (False, 2, [])


def test_a_probe_judges_by_the_limits_that_it_is_given(django_assert_max_num_queries):
    assert "on the host" in str(refused("status", "--probe", "--local")[0])
    live_worker()
    hampers(1)
    age_jobs(600)
    with django_assert_max_num_queries(6):
        workflows("status", "--probe", "--local", "--max-wait", "1h", "--min-workers", 1)
    assert "has waited 600 s" in str(refused("status", "--probe", "--max-wait", "5m")[0])
    assert "1, of 2" in str(refused("status", "--probe", "--min-workers", 2)[0])
    Worker.objects.update(host="elsewhere")
    refused("status", "--probe", "--local")


def test_a_paused_step_waits_until_it_is_resumed():
    out = workflows("pause", "Hampers", "Book Courier", "--reason", "strike\x1b[2J")
    assert out == "Paused depot.Hamper.book_courier.\n"
    made = hampers(1)
    drain()
    assert states_of(made) == ["book_courier"]
    assert r"strike\x1b[2J" in workflows("status", "hamper")
    assert "Resumed depot.Hamper.book_courier." in workflows("resume", "hamper")
    drain()
    assert states_of(made) == ["on_shelf"]


def test_one_wrong_step_pauses_none():
    error, _out = refused("pause", "hamper", "weigh", "on_shelf")
    assert (error.returncode, Pause.objects.count()) == (2, 0)
    assert "There are: weigh, book_courier" in str(error)


def test_graph_prints_mermaid_and_takes_a_files_format_from_its_suffix(tmp_path):
    assert "on_shelf" in workflows("graph", "hamper")
    assert "digraph" in workflows("graph", "hamper", "--format", "DOT")
    workflows("graph", "hamper", "-o", tmp_path / "hamper.SVG")
    assert (tmp_path / "hamper.SVG").read_text().startswith("<svg")
    assert "--format" in str(refused("graph", "hamper", "-o", tmp_path / "hamper.png")[0])
    assert "cannot be written" in str(refused("graph", "hamper", "-o", tmp_path / "no/p.svg")[0])
    assert "depot.Hamper" in str(refused("graph")[0])


@pytest.mark.sqlite
def test_a_database_that_was_never_migrated_gets_the_cure_and_no_traceback(tmp_path):
    url = f"sqlite:///{tmp_path}/new.sqlite3"
    result = manage("workflows", "status", "--skip-checks", database_url=url, check=False)
    assert result.returncode == 1
    assert "manage.py migrate" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.sqlite
def test_check_lets_the_first_deploy_through_before_any_table_exists(tmp_path):
    result = manage("workflows", "check", database_url=f"sqlite:///{tmp_path}/new.sqlite3")
    assert "match the code" in result.stdout
