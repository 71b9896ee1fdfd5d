"""Kills the worker at a boundary inside the engine, once, when a test has set its flag."""

from functools import wraps

from tests.apps.crashes import acts, ledger
from workflows.engine import journal
from workflows.engine.executor import Executor
from workflows.engine.hold import Hold
from workflows.store.transaction import Transaction


def cross(boundary):
    if ledger.take_flag(boundary):
        ledger.write("deaths", boundary=boundary)
        acts.die()


def _around(owner, name):
    def patch(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))

    return patch


def install():
    @_around(Executor, "executing")
    def executing(original, executor, job):
        cross(f"{job.state} after the claim")
        return original(executor, job)

    @_around(journal, "write_result")
    def write_result(original, db, job, *args, **kwargs):
        cross(f"{job.state} after the call")
        owned = original(db, job, *args, **kwargs)
        cross(f"{job.state} after the journal")
        return owned

    @_around(Hold, "finish_job")
    def finish_job(original, hold):
        if hold.job:
            hold.tx.finishes = hold.job.state
        return original(hold)

    @_around(Transaction, "__exit__")
    def commit(original, tx, *error):
        state = getattr(tx, "finishes", None)
        if state and ledger.is_set(f"{state} before the commit"):
            tx.flush()
            cross(f"{state} before the commit")
        original(tx, *error)
        if state:
            cross(f"{state} after the commit")
