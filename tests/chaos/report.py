"""The run's figures, and the whole story of a record for whoever has to explain a violation."""

from collections import Counter

from tests.chaos import loads
from tests.chaos.audit import SETBACKS, calls_of, is_left_in_doubt
from tests.chaos.plans import BOOKINGS_AT_ONCE, NOTICES

EXAMPLES = 3


def figures(evidence):
    stories = [story for story in evidence.stories if story.record]
    calls = [call for story in stories for call in calls_of(story)]
    history = [entry for story in stories for entry in story.history]
    deeds = [deed for story in stories for deed in story.deeds]
    charges = [key for story in stories for key in story.charges]
    # The engine gave no later attempt and the service no refusal, so a crash caused the repeat.
    unrefused = Counter((c.key, c.attempt) for c in calls if c.treatment == "ok")
    return {
        "records": len(stories),
        "final states": _tally(story.record.state for story in stories),
        "faults": len(evidence.faults),
        "faults by kind": _tally(fault.name for fault in evidence.faults),
        "faults by moment": _tally(fault.moment or "no worker caught" for fault in evidence.faults),
        "history entries": len(history),
        "rows written by handlers": sum(len(story.writes) for story in stories),
        "failed attempts": sum(entry.triggered_by in SETBACKS for entry in history),
        "connector calls": len(calls),
        "calls repeated under one key": len(calls) - len({call.key for call in calls}),
        "of those, within one attempt": unrefused.total() - len(unrefused),
        "most limited calls": {
            f"at once (limit {BOOKINGS_AT_ONCE})": _peak(loads.at_once(evidence)),
            f"in a period (limit {NOTICES.count})": _peak(loads.in_a_period(evidence)),
        },
        "results journaled": len(evidence.journaled),
        "charges": len(charges),
        "charges refunded": sum(key in evidence.refunds for key in charges),
        "charges routed away in doubt": sum(
            is_left_in_doubt(story, key) and not story.failures
            for story in stories
            for key in story.charges
        ),
        "left in the inbox": _tally(one.kind for story in stories for one in story.failures),
        "events": _tally(deed.answer for deed in deeds if deed.event),
        "operators' calls": _tally(deed.name for deed in deeds if not deed.event),
    }


def _peak(counted):
    return max((count for _, count in counted), default=0)


def _tally(names):
    return dict(Counter(names).most_common())


def render(numbers, violations):
    lines = []
    for name, value in numbers.items():
        if isinstance(value, dict):
            text = ", ".join(f"{part} {count:,}" for part, count in value.items()) or "none"
        else:
            text = f"{value:,}"
        lines.append(f"{name:<30}{text}")
    lines.append("")
    for promise, found in violations.items():
        lines.append(f"{f'{len(found):,} BROKEN' if found else 'held':<14}{promise}")
        lines += [f"{'':<16}{violation.splitlines()[0][:300]}" for violation in found[:EXAMPLES]]
    return "\n".join(lines)


def timeline(story, evidence):
    moments = [(entry.occurred_at.timestamp(), _entry(entry)) for entry in story.history]
    moments += [(request.began, str(request)) for request in story.requests]
    keys = {call.key for call in calls_of(story)} & evidence.journaled.keys()
    moments += [(evidence.journaled[key], f"journaled {key}") for key in keys]
    if moments:
        first, last = min(moments)[0], max(moments)[0]
        near = [
            fault for fault in evidence.faults if fault.began < last and fault.ended > first - 1
        ]
        moments += [(fault.began, str(fault)) for fault in near]
    lines = [f"{when:.3f} {what}" for when, what in sorted(moments)]
    rows = [*story.writes, *story.jobs, *story.failures, *story.events, *story.deeds]
    return "\n  ".join([f"{story}: {story.plan}", *lines, *map(str, rows)])


def _entry(entry):
    move = f"{entry.from_state} -> {entry.to_state} (version {entry.version})"
    details = [entry.transition, entry.triggered_by, entry.attempt, entry.reason, entry.error]
    return f"{move} {' | '.join(str(detail) for detail in details if detail)}"
