"""Reads the evidence out of the database."""

from django.db import connection

from tests.chaos.app.models import WORKFLOWS, Write
from tests.chaos.evidence import Evidence, Story
from workflows.models import Event, Failure, History, Job

# A trigger notes each result as it is journaled, in a table that the engine knows nothing of.
_NOTE = "INSERT INTO chaos_journaled VALUES (NEW.key, {now});"
_WHEN = "AFTER UPDATE ON workflows_execution FOR EACH ROW WHEN (NEW.result <> OLD.result)"
_WITNESS = {
    "postgresql": [
        f"CREATE FUNCTION chaos_note() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN {_NOTE.format(now='NULL')} RETURN NULL; END $$",
        f"CREATE TRIGGER chaos_note {_WHEN} EXECUTE FUNCTION chaos_note()",
    ],
    # Its writers take turns, so nobody acts between this moment and the commit. The clock is
    # cut to milliseconds, hence rounded up.
    "sqlite": [
        f"CREATE TRIGGER chaos_note {_WHEN} BEGIN "
        + _NOTE.format(now="(julianday('now') - 2440587.5) * 86400 + 0.001")
        + " END"
    ],
}
_JOURNALED_AT = {"postgresql": "date_part('epoch', pg_xact_commit_timestamp(xmin))", "sqlite": "at"}


def install_witness():
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE chaos_journaled (key text, at double precision)")
        for statement in _WITNESS[connection.vendor]:
            cursor.execute(statement)


def gather(plans, service, people, faults):
    stories = {number: Story(number, plan) for number, plan in plans.items()}
    for model in WORKFLOWS.values():
        for record in model.objects.all():
            stories[record.pk].record = record
    tables = {
        "history": History.objects.all(),
        "writes": Write.objects.all(),
        "jobs": Job.objects.filter(model__startswith="chaos."),
        "failures": Failure.objects.all(),
        "events": Event.objects.all(),
    }
    for name, table in tables.items():
        columns = [one.attname for one in table.model._meta.fields if one.name != "traceback"]
        for row in table.order_by("id").values_list(*columns, named=True):
            getattr(stories[int(row.record)], name).append(row)
    for name, seen in (("requests", service.ledger), ("deeds", people.deeds)):
        for item in seen:
            if item.record:
                getattr(stories[item.record], name).append(item)
    for key, request in service.charges.items():
        stories[request.record].charges.append(key)
    return Evidence(
        stories=list(stories.values()),
        journaled=_journaled(),
        refunds=service.refunds,
        left_open=people.left,
        faults=faults.struck,
        caller_errors=people.errors,
        cluster_problems=faults.problems,
    )


def _journaled():
    with connection.cursor() as cursor:
        moment = _JOURNALED_AT[connection.vendor]
        cursor.execute(f"SELECT key, min({moment}) FROM chaos_journaled GROUP BY key")
        return dict(cursor.fetchall())
