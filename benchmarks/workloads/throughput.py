"""Draining a backlog."""

import time

from django.db import connection

from benchmarks import harness, work
from benchmarks.harness import SPEC
from benchmarks.proxy import Proxy


def steady_rate():
    """Steps a second, from when both workers are busy and a fifth is done, until nine tenths."""
    calls = work.calls()
    processes = [process for _, process in calls]
    first, last = len(calls) // 5, len(calls) * 9 // 10
    second_joined = next((i for i, each in enumerate(processes) if each != processes[0]), last)
    # An engine that leaves its second worker idle for longer than this is measured as it is.
    if second_joined < len(calls) // 2:
        first = max(first, second_joined)
    return (last - first) / work.CALLS_A_STEP / (calls[last][0] - calls[first][0])


def backlog(runs, delay=0):
    runs, earlier = SPEC.sized(runs), harness.engine.finished()
    harness.start_runs(runs)
    harness.analyze()
    launched = time.time()
    with harness.workers(Proxy(SPEC.database, delay).url if delay else SPEC.database):
        harness.verify(runs, earlier)
    rate = steady_rate()
    return {"steps/s": rate, "ms a step": 1000 / rate, "s to start": work.calls()[0][0] - launched}


def connectors(runs):
    runs, port, most = SPEC.sized(runs), connection.settings_dict["PORT"], 0
    harness.start_runs(runs)
    harness.analyze()
    with harness.workers() as processes:
        for tenth in range(1, 10):
            harness.wait_for_calls(runs * tenth // 10)
            for process in processes():
                ends = [each.raddr for each in process.net_connections("tcp") if each.raddr]
                most = max(most, sum(end.port == port for end in ends))
        harness.verify(runs)
    return {"calls/s": steady_rate(), "connections": most}
