"""A real `qcluster` in a subprocess."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import psutil
from django.db import connection

from tests.support.waiting import wait_until

__all__ = ["Cluster", "current_database_url", "django_environment", "manage", "wait_until"]

ROOT = Path(__file__).parents[2]

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(process)d %(levelname)s %(name)s %(message)s"}
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
}


def current_database_url():
    """The URL of this process's default database: in a test, the test database."""
    database = connection.settings_dict
    name = quote(str(database["NAME"]))
    if connection.vendor == "sqlite":
        return f"sqlite:///{name}"
    user, password, host = (quote(database[key], safe="") for key in ("USER", "PASSWORD", "HOST"))
    return f"postgres://{user}:{password}@{host}:{database['PORT'] or 5432}/{name}"


def django_environment(database_url=None, settings=None, env=None):
    """The environment of a subprocess that uses `tests.settings`, with `settings` laid over it."""
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "DATABASE_URL": database_url or current_database_url(),
        "TEST_SETTINGS": json.dumps(settings or {}),
        "PYTHONUNBUFFERED": "1",
        **(env or {}),
    }


def manage(*arguments, database_url=None, settings=None, env=None, check=True):
    """Run a management command in a subprocess, and return its `CompletedProcess`."""
    result = subprocess.run(
        [sys.executable, "-m", "django", *arguments],
        cwd=ROOT,
        env=django_environment(database_url, settings, env),
        capture_output=True,
        text=True,
    )
    if check and result.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{result.stdout}{result.stderr}")
    return result


class Cluster:
    """`with Cluster(q_cluster={"workers": 1}, workflows={"LEASE": 2}) as cluster: ...`

    `q_cluster`, `workflows` and the dictionaries in `settings` are merged into the test settings.
    `options` go on its command line.
    It can be started again after `stop()` or `kill()`; `log` then covers every run.
    """

    def __init__(
        self,
        database_url=None,
        *,
        q_cluster=None,
        workflows=None,
        settings=None,
        env=None,
        options=(),
    ):
        overrides = {"LOGGING": LOGGING, **(settings or {})}
        for name, values in (("Q_CLUSTER", q_cluster), ("WORKFLOWS", workflows)):
            overrides[name] = {**overrides.get(name, {}), **(values or {})}
        self.environment = django_environment(database_url, overrides, env)
        self.options = options
        self.process = None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by close)
        self._closed_log = None
        self._earlier = 0

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, exception_type, *exc_info):
        self.close()
        if exception_type:
            print(f"The cluster's log:\n{self.log[-20_000:]}", file=sys.stderr)

    def start(self, wait=True, timeout=60):
        if self.running:
            raise RuntimeError("This cluster is already running.")
        self.kill()
        self._earlier = len(self.log)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "django", "qcluster", *self.options],
            cwd=ROOT,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        return self.wait_until_ready(timeout) if wait else self

    def wait_until_ready(self, timeout=60):
        wait_until(lambda: not self.running or self._ready(), timeout, message="the cluster is up")
        if not self.running:
            raise RuntimeError(f"The cluster did not start:\n{self.log[self._earlier :]}")
        return self

    def stop(self, timeout=60):
        """Stop as a supervisor does, by SIGTERM to the main process, and return its exit code."""
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self):
        """SIGKILL every process of the cluster, frozen and orphaned ones too."""
        if self.process is None:
            return
        # Once the group is empty its id may be reused, so look before signalling it.
        while self.pids:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        self._closed_log = self.log
        self._log.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        if self._closed_log is not None:
            return self._closed_log
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def pid(self):
        return self.process.pid

    @property
    def pids(self):
        """Every live process of the cluster."""
        return [pid for pid in psutil.pids() if self._owns(pid)]

    @property
    def worker_pids(self):
        return self._announced("ready for work")

    @property
    def pusher_pid(self):
        """None between the pusher's death and its replacement; likewise for the next two."""
        return next(reversed(self._announced("pushing tasks")), None)

    @property
    def monitor_pid(self):
        return next(reversed(self._announced("monitoring")), None)

    @property
    def sentinel_pid(self):
        pids = re.findall(r" (\d+) INFO django-q .* guarding cluster", self.log[self._earlier :])
        return next(filter(self._owns, map(int, reversed(pids))), None)

    def _announced(self, activity):
        pids = re.findall(rf"{activity} at (\d+)$", self.log[self._earlier :], re.MULTILINE)
        return list(filter(self._owns, map(int, pids)))

    def _owns(self, pid):
        try:
            in_group = os.getpgid(pid) == self.process.pid
            return in_group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except (ProcessLookupError, psutil.NoSuchProcess):
            return False

    def _ready(self):
        if not (self.pusher_pid and self.monitor_pid and self.sentinel_pid):
            return False
        workers = json.loads(self.environment["TEST_SETTINGS"])["Q_CLUSTER"].get("workers", 2)
        announced = self.log[self._earlier :].count("ready for work at")
        return announced >= workers and " running.\n" in self.log[self._earlier :]
