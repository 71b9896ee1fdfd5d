"""What the package costs in a web process or a test, beside the same code without it."""

import os
import statistics
import subprocess
import sys
import time
from pkgutil import resolve_name

from django.apps import apps
from django.db import transaction

from benchmarks import harness
from benchmarks.harness import SPEC, engine
from benchmarks.plain.models import FsmNarrow

OURS = SPEC.engine == "workflows"


def _median_ms(action, items):
    times = []
    for item in items:
        began = time.perf_counter()
        action(item)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def _locked_transition(record):
    with transaction.atomic():
        record = FsmNarrow.objects.select_for_update().get(pk=record.pk)
        record.leave_reserved()
        record.save(update_fields=["state"])


def manual(records):
    """The baseline is plain django-fsm made safe: lock, move and save, with no history."""
    model = apps.get_model("flows", "Approval") if OURS else FsmNarrow
    records = model.objects.bulk_create(model() for _ in range(SPEC.sized(records)))
    harness.analyze()
    ms = _median_ms(model.approve if OURS else _locked_transition, records)
    moved = model.objects.filter(state="done" if OURS else "charged")
    harness.expect("records moved", moved.count(), len(records))
    return {"ms": ms}


def _edit(record):
    record.count_0 = -1
    record.save()


def load_and_save(records):
    count, objects = SPEC.sized(records), engine.Record.objects
    harness.start_runs(count)
    harness.analyze()
    load = _median_ms(lambda _: list(objects.all()), range(9)) / count
    save = _median_ms(_edit, list(objects.all()))
    harness.expect("records saved", objects.filter(count_0=-1).count(), count)
    return {"µs to load": 1000 * load, "ms to save": save}


def drain(runs):
    """Inside a transaction, as in a TestCase. The baseline makes the steps' own writes."""
    runs = SPEC.sized(runs)
    run_all = resolve_name("workflows.testing:drain") if OURS else None
    with transaction.atomic():
        harness.start_runs(runs)
        began = time.perf_counter()
        if run_all:
            run_all()
        else:
            for index in range(engine.PROCESSES):
                engine.serve(index)
        seconds = time.perf_counter() - began
        harness.verify(runs)
    return {"ms a run": 1000 * seconds / runs}


def startup(launches):
    """With cached bytecode, as an installed package has."""
    environment = os.environ | {"PYTHONPYCACHEPREFIX": SPEC.directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def check(_launch):
        subprocess.run([sys.executable, "-m", "django", "check"], env=environment, check=True)

    check(0)
    return {"ms": _median_ms(check, range(launches))}
