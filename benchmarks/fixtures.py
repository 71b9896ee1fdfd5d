"""Databases for measurements to start from. Each is built once, and copied for every round."""

from datetime import timedelta

from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from benchmarks import harness
from benchmarks.harness import SPEC, engine
from benchmarks.plain.models import Customer

MILLION = 1_000_000
# A key that no other column will happen to hold, so that the rows about it can be found.
ORIGINAL = 7_000_000_000


def empty():
    call_command("migrate", run_syncdb=True, verbosity=0)
    engine.install()
    Customer.objects.create(pk=1)


def finished():
    empty()
    engine.Record.objects.create(pk=ORIGINAL)
    with harness.workers():
        harness.verify(1)
    _multiply(engine.Record)


def parked():
    empty()
    alarm = apps.get_model("flows", "Alarm")
    alarm.objects.create(pk=ORIGINAL, due=timezone.now() + timedelta(days=30))
    _multiply(alarm)
    timers = apps.get_model("workflows", "Job").objects
    harness.expect("timers", timers.count(), SPEC.sized(MILLION))


def _multiply(model):
    """Copy the one record, and the engine's rows about it: a million real runs take too long."""
    copies = SPEC.sized(MILLION) - 1
    with connection.cursor() as cursor:
        for table in [model, *apps.get_app_config("workflows").get_models()]:
            _copy_rows(cursor, table, copies)
    last = model.objects.get(pk=ORIGINAL + copies)
    original = model.objects.get(pk=ORIGINAL)
    harness.expect(
        "history entries", last.workflow.history.count(), original.workflow.history.count()
    )


def _copy_rows(cursor, model, copies):
    fields, quote = model._meta.concrete_fields, connection.ops.quote_name
    row = model._base_manager.values(*(field.attname for field in fields)).first() or {}
    keys = [field for field in fields if str(row.get(field.attname)) == str(ORIGINAL)]
    if not keys:
        return
    values = {
        quote(field.column): f"{ORIGINAL} + n" if field in keys else quote(field.column)
        for field in fields
        if field in keys or field is not model._meta.auto_field
    }
    table = quote(model._meta.db_table)
    cursor.execute(
        f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
        f" FROM generate_series(1, %s) AS n, {table}",
        [copies],
    )
    cursor.execute(f"VACUUM ANALYZE {table}")
