"""How soon an idle cluster acts."""

import random
import statistics
import time
from datetime import timedelta

from django.apps import apps
from django.utils import timezone

from benchmarks import harness
from benchmarks.harness import SPEC

WARM_UP = 6


def first_step(runs):
    waits, pauses = [], random.Random(0)
    with harness.workers():
        for count in range(1, WARM_UP + SPEC.sized(runs) + 1):
            key, committing = harness.start_run()
            harness.wait_for_calls(count)
            waits.append((key, committing))
            # Uneven, so that the starts do not fall in step with anybody's poll.
            time.sleep(pauses.uniform(0.02, 0.06))
        harness.verify(len(waits))
    ran = dict(harness.engine.Record.objects.values_list("pk", "reserved"))
    return {"ms": 1000 * statistics.median(ran[key] - since for key, since in waits[WARM_UP:])}


def timer_lateness(timers):
    alarms, gaps = apps.get_model("flows", "Alarm").objects, random.Random(0)
    with harness.workers():
        harness.start_runs(WARM_UP)
        harness.verify(WARM_UP)
        due, keys = timezone.now() + timedelta(seconds=1), []
        for _ in range(SPEC.sized(timers)):
            due += timedelta(seconds=gaps.uniform(0.01, 0.09))
            keys.append(alarms.create(due=due).pk)
        rung = alarms.filter(pk__in=keys, rang__isnull=False)
        harness.wait_for("timers fired", rung.count, len(keys), pause=0.5)
    late = [rang - due.timestamp() for rang, due in rung.values_list("rang", "due")]
    harness.expect("timers fired early", sum(seconds < 0 for seconds in late), 0)
    return {"ms": 1000 * statistics.quantiles(late, n=20, method="inclusive")[-1]}
