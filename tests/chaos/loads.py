"""How hard the limited steps pressed the service, as the service saw it."""

from bisect import bisect_right

from tests.chaos.evidence import grouped
from tests.chaos.plans import BOOKING_TIME_LIMIT, NOTICES

# For this long after it thaws, a worker may start calls that it had claimed before it froze.
THAWING = 1


def at_once(evidence):
    """Each call under `concurrency=`, with how many were open once it had begun."""
    edges = []
    for call in _sound_calls(evidence, "charge", "refund"):
        end = min(call.answered or 0, call.loaded + BOOKING_TIME_LIMIT)
        if end > call.began:
            edges += [(call.began, 1, call), (end, -1, call)]
    count = 0
    for _, change, call in sorted(edges, key=lambda edge: edge[:2]):
        count += change
        if change > 0:
            yield call, count


def in_a_period(evidence):
    """Each call under `rate=`, with how many began in the period that ends with it."""
    calls = sorted(_sound_calls(evidence, "notify"), key=lambda call: call.began)
    starts = [call.began for call in calls]
    for position, call in enumerate(calls, 1):
        yield call, position - bisect_right(starts, call.began - NOTICES.per)


def _sound_calls(evidence, *operations):
    """All but those of a worker that was dead or frozen, which no engine could hold back."""
    struck = grouped(((pid, f) for f in evidence.faults for pid in f.pids), lambda pair: pair[0])
    return [
        call
        for story in evidence.stories
        if story.plan["workflow"] == "Booking"
        for call in story.requests
        if call.operation in operations
        and not any(
            fault.began <= (call.answered or call.began) and call.began <= fault.ended + THAWING
            for _, fault in struck[call.pid]
        )
    ]
