"""This package, on a stock qcluster."""

from django.core.management import call_command

from benchmarks import work
from benchmarks.flows.models import Calling, Flaky, Narrow, Wide

Record = {"narrow": Narrow, "wide": Wide, "connector": Calling, "retry": Flaky}[work.KIND]
PROCESSES = 1  # The cluster forks its two workers.


def install():
    pass


def enqueue(keys):
    """Creating the records has started their runs."""


def serve(index):
    call_command("qcluster")


def finished():
    return Record.objects.filter(state="done").count()
