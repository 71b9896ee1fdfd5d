"""Ways to put the depot's records into the situations that operators meet."""

import io
import os

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from tests.apps.core import script
from tests.apps.depot.models import Hamper
from tests.support.runs import fresh
from workflows.engine import leases
from workflows.models import Job
from workflows.models.identity import all_rows
from workflows.testing import drain


def workflows(*arguments):
    """Runs `manage.py workflows`, and returns what it printed."""
    out = io.StringIO()
    call_command("workflows", *map(str, arguments), stdout=out, stderr=io.StringIO())
    return out.getvalue()


def by_sql(record, **columns):
    all_rows(type(record), "default").filter(pk=record.pk).update(**columns)


def hampers(count, **fields):
    return Hamper.objects.bulk_create([Hamper(**fields) for _ in range(count)])


def failed_hampers(count, error=None, **fields):
    script.plan("weigh", *[error or ValueError("the scale is off")] * count)
    made = hampers(count, **fields)
    drain()
    return made


def age_jobs(seconds):
    Job.objects.update(due=F("due") - seconds)


def live_worker():
    worker = leases.new_worker_id()
    leases.register("default", worker, os.getpid())
    return worker


def refused(*arguments):
    """Runs a `manage.py workflows` that must fail. Returns its error, and what it printed."""
    out = io.StringIO()
    with pytest.raises(CommandError) as caught:
        call_command("workflows", *map(str, arguments), stdout=out, stderr=io.StringIO())
    return caught.value, out.getvalue()


def states_of(records):
    return [fresh(record).workflow.state for record in records]
