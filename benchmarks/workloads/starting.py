"""Creating records and starting their runs, with no worker running."""

import statistics
import time

from benchmarks import harness, work
from benchmarks.harness import SPEC

PEER_SECONDS = 2


def _verify_started(runs):
    """Draining them all would take minutes: see that the records exist and that runs proceed."""
    harness.expect("records", harness.engine.Record.objects.count(), runs)
    harness.analyze()
    with harness.workers():
        harness.wait_for("calls", work.call_count, 10)


def in_bulk(runs):
    """A peer is stopped early, while its tables are still small, which can only flatter it."""
    runs, started, began = SPEC.sized(runs), 0, time.perf_counter()
    seconds = 0
    while started < runs and (SPEC.engine == "workflows" or seconds < PEER_SECONDS * SPEC.scale):
        batch = min(harness.BATCH, runs - started)
        harness.start_runs(batch)
        started += batch
        seconds = time.perf_counter() - began
    _verify_started(started)
    return {"runs/s": started / seconds}


def one_by_one(runs):
    times = []
    for _ in range(SPEC.sized(runs)):
        began = time.perf_counter()
        harness.start_run()
        times.append(time.perf_counter() - began)
    _verify_started(len(times))
    return {"ms": 1000 * statistics.median(times)}
