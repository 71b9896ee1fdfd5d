"""What a handler or a task can be told to do. A record's `plan` lists one act for each run."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from django.apps import apps
from django.db import connection, transaction

from tests.apps.crashes import ledger

LONG = 3600


def perform(record, handler, ctx):
    for act in next_acts(record, handler, ctx):
        do(act)


def next_acts(record, handler, ctx):
    """Notes the run. An act is "name" or "name:argument", "+" joins some, and the last repeats."""
    plan, earlier = record.plan.get(handler, [""]), len(ledger.runs(record, handler))
    ledger.write(
        ledger.runs_name(record, handler),
        key=ctx.idempotency_key,
        attempt=ctx.attempt,
        in_transaction=connection.in_atomic_block,
    )
    return filter(None, plan[min(earlier, len(plan) - 1)].split("+"))


def do(act):
    name, *argument = act.split(":", 1)
    globals()[name](*argument)


def task(name, *acts):
    """One of the project's own django-q2 tasks."""
    ledger.write(name)
    for act in acts:
        do(act)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def abandon(model):
    """As an operator would, the model's only record."""
    apps.get_model("crashes", model).objects.get().abandon()


def exit():
    sys.exit(3)


def wait(flag="go"):
    while not ledger.is_set(flag):
        time.sleep(0.01)


def wait_in_pool():
    with ThreadPoolExecutor() as pool:
        pool.submit(wait)


def sleep(seconds):
    time.sleep(float(seconds))


def spin():
    while True:
        with contextlib.suppress(Exception):
            sum(range(1000))


def spin_in_savepoints():
    while True:
        with transaction.atomic():
            pass


def hide_the_alarm():
    try:
        time.sleep(LONG)
    except BaseException as error:
        raise ValueError("Its cleaning up failed.") from error


def after_commit(seconds):
    transaction.on_commit(lambda: sleep(seconds) or task("after the commit"))


def point_at_counter(pk):
    """The foreign key is checked, and so the counter locked, only at the commit."""
    apps.get_model("crashes", "Mark").objects.create(counter_id=pk)


def hog(seconds=LONG):
    """A C call that keeps the interpreter's lock, and that no alarm interrupts."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    ctypes.PyDLL(None).sleep(int(seconds))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


def sql_in_transaction(statement):
    with transaction.atomic():
        sql(statement)


def meet_rival():
    """Waits until the rival transaction waits for this one. Only the first time."""
    wait("rival")
    with connection.cursor() as cursor:
        while not ledger.is_set("rival met"):
            cursor.execute("SELECT pg_blocking_pids(%s)", [ledger.read("rival")[0].backend])
            if cursor.fetchone()[0]:
                ledger.set_flag("rival met")
