"""What handlers did, in files that outlive a killed process and a rolled-back transaction."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

VARIABLE = "CRASHES_LEDGER"


def _file(name):
    return Path(os.environ[VARIABLE]) / name


def write(name, **facts):
    with _file(name).open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), "at": time.time(), **facts}) + "\n")


def read(name):
    lines = _file(name).read_text().split("\n")[:-1] if is_set(name) else []
    return [SimpleNamespace(**json.loads(line)) for line in lines]


def runs(record, handler):
    """Each time that the handler began on this record: its pid, at, key and attempt."""
    return read(runs_name(record, handler))


def runs_name(record, handler):
    return f"{record._meta.model_name}-{record.pk}-{handler}"


def set_flag(name):
    _file(name).touch()


def is_set(name):
    return _file(name).exists()


def take_flag(name):
    """True for one caller only."""
    try:
        _file(name).unlink()
    except FileNotFoundError:
        return False
    return True
