"""Run in that project's shell. It prints what it saw."""

import json

from django.core.management import call_command
from django.test import Client

from tests.admin.elsewhere.models import Operator
from tests.admin.pages import visit
from tests.apps.console.models import Parcel
from workflows.models import History
from workflows.testing import advance, drain

COUNTS = {"default": 2, "south": 3}

for db, count in COUNTS.items():
    call_command("migrate", database=db, run_syncdb=True, verbosity=0)
    Parcel.objects.using(db).bulk_create(Parcel(postcode=str(n)) for n in range(count))
drain()
for db in COUNTS:
    Parcel.objects.using(db).update(postcode="N1")

client = Client()
client.force_login(Operator.objects.create(email="ann@example.invalid"))
group = visit(client, "/admin/").follow("Failures (5)").follow("ValueError: No such")
batch = group.press("Retry").press("Retry 5", spread="60")
advance(60)
released = group.follow("Parcel 3").press("Release")
visit(client, "/admin/workflows/failure/overview/console.urgentparcel/")
manual = History.objects.using("south").filter(triggered_by="manual")
states = {db: sorted(Parcel.objects.using(db).values_list("state", flat=True)) for db in COUNTS}
seen = {
    "one group of both": "All 5 failures" in group,
    "batch": "Done 5 Skipped 0" in visit(client, batch.url),
    "record": "Release: done" in released,
    "states": states,
    "actors": sorted({entry.actor.email for entry in manual}),
}
print(json.dumps(seen))
