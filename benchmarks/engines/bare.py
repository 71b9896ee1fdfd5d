"""No engine: the steps' own writes, and nothing to make the runs durable."""

from benchmarks import work
from benchmarks.plain.models import Narrow, Wide

Record = Wide if work.KIND == "wide" else Narrow
PROCESSES = 2


def install():
    pass


def enqueue(keys):
    pass


def serve(index):
    for key in list(Record.objects.order_by("pk").values_list("pk", flat=True))[index::PROCESSES]:
        for step in work.STEPS:
            work.on_key(Record, key, step)


def finished():
    return Record.objects.filter(shipped__isnull=False).count()
