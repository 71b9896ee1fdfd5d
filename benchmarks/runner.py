"""Makes each measurement in a process and a database of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.spec import Spec

BUSY_CORES = 0.5


class TrialFailedError(Exception):
    pass


class Runner:
    def __init__(self, postgres, pooler, directory, scale):
        self.postgres, self.pooler, self.directory, self.scale = postgres, pooler, directory, scale
        self._templates = {}
        self._trials = 0
        # For each measurement, whether something else was using the machine as it began.
        self.disturbed = []

    def measure(self, workload, case, options, tuning, profile):
        kind = "sqlite" if workload.database == "sqlite" else "postgresql"
        template = self._template(kind, case)
        self._trials += 1
        name = f"trial_{self._trials}"
        if kind == "sqlite":
            shutil.copy(self.directory / template, self.directory / name)
        else:
            # This strategy ends with a checkpoint, so no trial pays for the writes of another.
            self._execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
        self.disturbed.append(psutil.cpu_percent(0.1) / 100 * psutil.cpu_count() > BUSY_CORES)
        try:
            return self._run(
                f"workloads.{workload.function}",
                workload.options | case.options | options,
                engine=case.engine,
                database=self._url(workload.database, name),
                work=workload.work,
                tuning=tuning,
                profile=profile,
            )
        finally:
            if kind == "postgresql" and self.postgres.running:
                self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _template(self, kind, case):
        key = (kind, case.engine, case.fixture)
        if key not in self._templates:
            self._trials += 1
            name = f"template_{self._trials}"
            if kind == "postgresql":
                self.postgres.create_database(name)
            url = self._url(kind, name)
            self._run(f"fixtures:{case.fixture}", {}, engine=case.engine, database=url)
            self._templates[key] = name
        return self._templates[key]

    def _url(self, database, name):
        if database == "sqlite":
            return f"sqlite:///{self.directory / name}"
        return (self.pooler if database == "pgbouncer" else self.postgres).url(name)

    def _execute(self, statement):
        with self.postgres.connect() as connection:
            connection.execute(statement)

    def _run(self, function, options, **spec):
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        spec = Spec(directory=str(directory), scale=self.scale, **spec)
        with (directory / "output").open("w") as output:
            trial = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.trial", function, json.dumps(options)],
                env=spec.environment(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            trial.wait()
        finally:
            # The group is the trial's own: after Ctrl-C or a crash, this ends its workers too.
            with suppress(ProcessLookupError):
                os.killpg(trial.pid, signal.SIGKILL)
        if trial.returncode:
            raise TrialFailedError((directory / "output").read_text(errors="replace")[-6000:])
        return json.loads((directory / "figures.json").read_text())
