"""What a handler or a task can be told to do. A record's `plan` lists one act for each run."""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django.apps import apps
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created
from django.db.models import F
from django.db.models.signals import pre_save

from tests.apps.crashes import ledger
from workflows.signals import state_changed

LONG = 3600
# As a module that is imported before the cluster forks might keep it.
KEPT_CONNECTION = connections["default"]
_iterators = []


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


def surprise(lap):
    """Does what a test has asked for, once, when the worker has other records locked as well."""
    asked = ledger.read("surprise")
    if asked and not ledger.is_set("surprised") and (others := _locked_beside(lap)):
        ledger.write("surprised", record=lap.pk, others=others, on_main_thread=_is_main())
        for act in asked[0].acts:
            do(act)
    elif ledger.is_set("surprised") and not ledger.is_set("another step"):
        ledger.write("another step")
        if ledger.is_set("slow the next"):
            sleep(0.5)


def slow_the_next():
    ledger.set_flag("slow the next")


def _is_main():
    return threading.current_thread() is threading.main_thread()


def note_the_saving_threads():
    pre_save.connect(_note_save)


def _note_save(**details):
    ledger.write("saves", on_main_thread=_is_main())


def leave_an_iterator():
    _iterators.append(apps.get_model("crashes", "TimedStep").objects.iterator(chunk_size=1))
    next(_iterators[-1])


def drop_the_iterator():
    """As the garbage collector may, at any time."""
    _iterators.clear()


def speak_at_commit():
    """A notice makes PostgreSQL send the answers that it has so far."""
    sql("""
        CREATE FUNCTION pg_temp.say() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE NOTICE 'committing'; RETURN NULL; END $$;
        CREATE TEMPORARY TABLE said (n int);
        CREATE CONSTRAINT TRIGGER say AFTER INSERT ON said INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION pg_temp.say();
        INSERT INTO said VALUES (1)
    """)


def _locked_beside(lap):
    others = type(lap).objects.exclude(pk=lap.pk).values_list("pk", flat=True)
    with transaction.atomic():
        free = set(others.select_for_update(no_key=True, skip_locked=True))
        transaction.set_rollback(True)
    return sorted(set(others) - free)


def nudge_the_others():
    others = ledger.read("surprised")[0].others
    apps.get_model("crashes", "Lap").objects.filter(pk__in=others).update(nudges=F("nudges") + 1)


def write_on_the_kept_connection(lap):
    with KEPT_CONNECTION.cursor() as cursor:
        cursor.execute("INSERT INTO crashes_split (lap_id) VALUES (%s)", [lap.pk])


def name_each_connection():
    """From now on. The receiver goes by `django.db.connection`, and not by its argument."""
    connection_created.connect(_name_connection)


def _name_connection(**details):
    sql("SET application_name = 'named'")


def listen_to_moves():
    state_changed.connect(_note_move)


def _note_move(**details):
    ledger.write("after the commit")


def fail():
    raise ValueError("It was asked to.")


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


def lose_the_link():
    """In a transaction, and with no last word from the server."""
    with transaction.atomic():
        with socket.socket(fileno=os.dup(connection.connection.fileno())) as link:
            link.shutdown(socket.SHUT_RDWR)
        sql("SELECT 1")


def meet_rival():
    """Waits until the rival transaction waits for this one. Only the first time."""
    wait("rival")
    with connection.cursor() as cursor:
        while not ledger.is_set("rival met"):
            cursor.execute("SELECT pg_blocking_pids(%s)", [ledger.read("rival")[0].backend])
            if cursor.fetchone()[0]:
                ledger.set_flag("rival met")
