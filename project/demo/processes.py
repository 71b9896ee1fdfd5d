"""Runs management commands side by side, and leaves none of their processes behind."""

import contextlib
import subprocess
import sys
from typing import IO

import psutil
from django.conf import settings

GRACE = 20


@contextlib.contextmanager
def running(*arguments: str, log: IO[str]):
    process = psutil.Popen(
        [sys.executable, "-u", settings.BASE_DIR / "manage.py", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            _stop(process)


def _stop(process: psutil.Popen) -> None:
    family = [process, *process.children(recursive=True)]
    # Ctrl-C has reached the whole group, and django-q2 can hang on two signals in a row.
    if psutil.wait_procs([process], timeout=0.5)[1]:
        process.terminate()
        psutil.wait_procs([process], timeout=GRACE)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
