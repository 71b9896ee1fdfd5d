"""A model with rows becomes a workflow, through migrations that Django writes."""

import pytest

from tests.support.cluster import manage

PLAIN = """
class Ticket({base}):
    title = models.CharField(max_length=50)
"""
WITH_FSM = f"""{PLAIN}
    status = django_fsm.FSMField(default="triage")

    @django_fsm.transition(status, source="triage", target="closed")
    def close(self): ...
"""
STATES = """
    @step(next="closed")
    def triage(self, ctx):
        self.title += " seen"

    closed = End()
"""
IMPORTS = """
import django_fsm
from django.db import models
from workflows import End, step
from workflows.models import Workflow
"""
AFTERWARDS = """
from workflows.testing import drain
assert drain() == 0
before, during = Ticket.objects.order_by("pk")
assert (before.workflow.status, during.workflow.status) == ("unstarted", "unstarted")
during.title = "edited"
during.save()
Ticket.objects.create(title="after")
assert before.workflow.start()
assert drain() == 2
print([(one.title, one.workflow.status) for one in Ticket.objects.order_by("pk")])
"""


@pytest.mark.parametrize(
    ("old", "added"),
    [(PLAIN, STATES), (WITH_FSM, f'{STATES}    state_field = "status"\n')],
    ids=["plain", "with an FSMField"],
)
def test_stored_rows_stay_unstarted_and_old_code_can_still_insert(
    old, added, new_database, tmp_path
):
    sources = {
        "old": old.format(base="models.Model"),
        "new": old.format(base="Workflow") + added,
    }
    (tmp_path / "desk_migrations").mkdir()
    (tmp_path / "desk_migrations/__init__.py").touch()
    for release, source in sources.items():
        (tmp_path / release / "desk").mkdir(parents=True)
        (tmp_path / release / "desk/__init__.py").touch()
        (tmp_path / release / "desk/models.py").write_text(IMPORTS + source)
    url = new_database()
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "django_q", "workflows", "desk"]
    settings = {
        "INSTALLED_APPS": apps,
        "MIGRATION_MODULES": {"desk": "desk_migrations"},
        "ROOT_URLCONF": None,
    }

    def run(release, code):
        env = {"PYTHONPATH": f"{tmp_path}:{tmp_path / release}"}
        code = f"from django.core.management import call_command as manage\n{code}"
        return manage("shell", "-c", code, database_url=url, settings=settings, env=env).stdout

    deploy = "manage('check'); manage('makemigrations', 'desk', '--noinput'); manage('migrate')"
    run("old", f"{deploy}; Ticket.objects.create(title='before')")
    run("new", deploy)
    run("old", "Ticket.objects.create(title='during')")
    rows = [("before seen", "completed"), ("edited", "unstarted"), ("after seen", "completed")]
    assert run("new", AFTERWARDS).splitlines()[-1] == str(rows)
