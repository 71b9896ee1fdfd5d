"""What a step does, written once for every engine, and the log of its calls."""

import os
import struct
import time
from itertools import pairwise
from pathlib import Path

from django.conf import settings
from django.db import transaction

from benchmarks.plain.models import Customer

STEPS = ("reserved", "charged", "shipped")
FOLLOWING = dict(pairwise(STEPS))
KIND = settings.SPEC.work
CALLS_A_STEP = 2 if KIND == "retry" else 1
CONNECTOR_WAIT = 0.1

# Progress is read from a file, so that watching costs the database nothing.
_ENTRY = struct.Struct("dq")
_LOG = Path(settings.SPEC.directory, "calls")
_log = os.open(_LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_failed = os.open(_LOG.with_name("failed"), os.O_RDWR | os.O_CREAT)


class FirstAttemptError(Exception):
    pass


def _call(key, step):
    os.write(_log, _ENTRY.pack(time.time(), os.getpid()))
    if KIND == "connector":
        time.sleep(CONNECTOR_WAIT)
    elif KIND == "retry":
        place = key * len(STEPS) + STEPS.index(step)
        if os.pread(_failed, 1, place) != b"x":
            os.pwrite(_failed, b"x", place)
            raise FirstAttemptError


def on_instance(record, step):
    """The step, for an engine that loads and saves the record itself."""
    _call(record.pk, step)
    if KIND == "wide":
        customer = Customer.objects.get(pk=record.customer_id)
        record.lines.create(step=step, discount=customer.discount)
    setattr(record, step, time.time())


def on_key(model, key, step):
    """The step, for an engine that passes a key: the least that the ORM can do it in."""
    if KIND == "wide":
        with transaction.atomic(savepoint=False):
            record = model.objects.get(pk=key)
            on_instance(record, step)
            record.save(update_fields=[step])
    else:
        _call(key, step)
        model.objects.filter(pk=key).update(**{step: time.time()})


def call_count():
    return _LOG.stat().st_size // _ENTRY.size


def calls():
    """The time and the process of every call so far, oldest first."""
    return sorted(_ENTRY.iter_unpack(_LOG.read_bytes()))
