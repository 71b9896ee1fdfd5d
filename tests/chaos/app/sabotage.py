"""Takes one safeguard out of a cluster's engine, to show that the audit notices.

A patch whose target is gone stops the cluster from starting. Each also notes in the ledger that
the engine has called it, so that one which the engine now goes around is not taken for applied.
"""

import functools
import pkgutil

from tests.chaos.app import gateway
from workflows.store.statement import Statement

_ONE_ROW = Statement("SELECT 1")
_unwritten = {}


def _always_owned(original, *claim):
    return _ONE_ROW()


def _never_outdated(original, *job):
    return False


def _keep_in_memory(original, result, record, model, key):
    _unwritten[key] = original(result, record, model, key)
    return _ONE_ROW()


def _write_with_the_step(original, hold, task, job):
    """The result reaches the database in the step's own commit, or never."""
    if query := _unwritten.pop(job.key, None):
        hold.tx.ask(query)
        hold.read_ahead.clear()
    return original(hold, task, job)


PATCHES = {
    "guard": {
        "workflows.store.jobs:LOCK_OWN": _always_owned,
        "workflows.engine.performing:is_outdated": _never_outdated,
    },
    "journal": {
        "workflows.store.records:JOURNAL": _keep_in_memory,
        "workflows.engine.journal:find": _write_with_the_step,
    },
}


def apply(name):
    for target, replacement in PATCHES[name].items():
        _patch(target, replacement)


def _patch(target, replacement):
    module, attribute = target.split(":")
    original = pkgutil.resolve_name(target)
    announce = functools.cache(lambda: gateway.tell("sabotage", about=target))

    def patched(*args, **kwargs):
        announce()
        return replacement(original, *args, **kwargs)

    setattr(pkgutil.resolve_name(module), attribute, patched)
