"""Lets a test say what each handler does, and see how it was called."""

from collections import defaultdict, deque

plans = defaultdict(deque)
calls = defaultdict(list)


def plan(name, *outcomes):
    """One outcome a call: an exception to raise, a function of the record, or what to return."""
    plans[name].extend(outcomes)


def play(name, record, ctx):
    calls[name].append(ctx)
    outcome = plans[name].popleft() if plans[name] else None
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome(record) if callable(outcome) else outcome


def reset():
    plans.clear()
    calls.clear()
