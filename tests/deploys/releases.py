"""Releases of one app, each in a directory of its own, that share the test's database."""

from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from tests.support.cluster import manage

APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_q", "workflows", "kitchen"]
SETTINGS = {"INSTALLED_APPS": APPS, "ROOT_URLCONF": None, "MIDDLEWARE": []}

MODELS = """
import pathlib, time
from django.db import models
from workflows import End, Timeout, Wait, connector, step, transition
from workflows.models import Workflow

RELEASE = {name!r}

class Meal(Workflow):
    log = models.TextField(default="")
{body}
    served = End()
"""

MIGRATION = """
from django.db import migrations, models
from workflows.migrating import MoveRecords, RenameState

class Migration(migrations.Migration):
    atomic = False
    dependencies = [("kitchen", "0001_initial"), ("workflows", "0001_initial")]
    operations = [{operations}]
"""


class Release:
    def __init__(self, directory, body, after=None):
        self.migrations = directory / "kitchen" / "migrations"
        self.migrations.mkdir(parents=True)
        for package in (self.migrations, self.migrations.parent):
            (package / "__init__.py").touch()
        models = MODELS.format(name=directory.name, body=body)
        (directory / "kitchen" / "models.py").write_text(models)
        self.options = {"settings": SETTINGS, "env": {"PYTHONPATH": str(directory)}}
        if after:
            first = "0001_initial.py"
            (self.migrations / first).write_text((after.migrations / first).read_text())
        else:
            self.run(
                "call_command('makemigrations', 'kitchen'); call_command('migrate', 'kitchen')"
            )

    def add_migration(self, operations):
        (self.migrations / "0002_change.py").write_text(MIGRATION.format(operations=operations))

    def manage(self, *arguments, check=True):
        return manage(*arguments, check=check, **self.options)

    def run(self, code):
        imports = "from kitchen.models import *; from django.core.management import call_command"
        return self.manage("shell", "-v0", "-c", f"{imports}\n{code}").stdout


def meals():
    """Each meal's state and log."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT state, log FROM kitchen_meal ORDER BY id")
        return cursor.fetchall()


def uninstall():
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS kitchen_meal")
    MigrationRecorder.Migration.objects.filter(app="kitchen").delete()
