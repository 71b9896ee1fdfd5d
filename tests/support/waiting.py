"""Waiting for another process."""

import inspect
import time


def wait_until(condition, timeout=30, *, interval=0.02, message=None):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still false after {timeout} s: {message or _source(condition)}")
        time.sleep(interval)
    return result


def _source(condition):
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
