"""Throwaway PostgreSQL, Redis and pgbouncer servers on the loopback interface.

    with Postgres() as postgres, PgBouncer(postgres) as pooler:
        postgres.create_database("shop")
        url = pooler.url("shop")

A constructor raises `MissingBinary` if its program is not installed. Nothing here imports Django.
"""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

from tests.support.binaries import MissingBinary, find_binary, postgres_directory
from tests.support.waiting import wait_until

__all__ = ["HOST", "MissingBinary", "PgBouncer", "Postgres", "Redis", "free_port"]

HOST = "127.0.0.1"


def free_port():
    # Below the ephemeral range, where a client could take the port while its server restarts.
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


class Server:
    """A process with a directory and a port, which it keeps across `stop()` and `start()`."""

    host = HOST
    ready_line = ""
    refuses_root = False

    def __init__(self):
        self.port = free_port()
        self.process = None
        self.directory = None
        self._account = {}
        if self.refuses_root and os.geteuid() == 0:
            self._account = {"user": "postgres", "group": "postgres", "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def start(self):
        if self.running:
            return self
        if self.directory is None:
            self.directory = Path(tempfile.mkdtemp(prefix=f"workflows-{type(self).__name__}-"))
            if self._account:
                shutil.chown(self.directory, self._account["user"])
            self._prepare()
        with (self.directory / "log").open("a") as log:
            earlier = len(self.log)
            self.process = subprocess.Popen(
                self._command(),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account,
            )
        # Its own log, unlike an open port, cannot come from somebody else's server.
        wait_until(lambda: not self.running or self.ready_line in self.log[earlier:], 120)
        if not self.running:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log[earlier:]}")
        return self

    def stop(self):
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        """Stop the server and delete its data."""
        self.stop()
        if self.directory is not None:
            shutil.rmtree(self.directory)
            self.directory = None

    def _end(self, signal_number):
        if self.running:
            self.process.send_signal(signal_number)
            self.process.wait(120)

    def _prepare(self):
        """Fill the new directory."""

    def _command(self):
        raise NotImplementedError


class Postgres(Server):
    """PostgreSQL that trusts the user `postgres`. `settings` are those of postgresql.conf."""

    ready_line = "ready to accept connections"
    refuses_root = True
    MODES = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}

    def __init__(self, fsync=False, settings=None):
        super().__init__()
        self.binaries = postgres_directory()
        self.settings = {
            "listen_addresses": self.host,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": fsync,
            "full_page_writes": fsync,
            **(settings or {}),
        }

    def url(self, dbname="postgres"):
        return f"postgres://postgres@{self.host}:{self.port}/{dbname}"

    def connect(self, dbname="postgres"):
        return psycopg.connect(self.url(dbname), autocommit=True)

    def create_database(self, name):
        """Create an empty database and return its URL."""
        with self.connect() as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)

    def stop(self, mode="fast"):
        """Stop as `pg_ctl` would. After "immediate", the next start is a crash recovery."""
        self._end(self.MODES[mode])

    def restart(self, mode="fast"):
        self.stop(mode)
        return self.start()

    def close(self):
        self.stop("immediate")
        super().close()

    def _prepare(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        result = subprocess.run(
            [self.binaries / "initdb", *options, "--no-sync", "data"],
            cwd=self.directory,
            capture_output=True,
            text=True,
            **self._account,
        )
        if result.returncode:
            raise RuntimeError(f"initdb failed:\n{result.stderr}")

    def _command(self):
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        return [self.binaries / "postgres", "-D", "data", "-p", str(self.port), *options]


class Redis(Server):
    """Redis that keeps nothing on disk, so a restart empties it."""

    ready_line = "Ready to accept connections"

    def __init__(self):
        super().__init__()
        self.binary = find_binary("redis-server", package="redis-server")

    def url(self, db=0):
        return f"redis://{self.host}:{self.port}/{db}"

    def _command(self):
        return [self.binary, "--bind", self.host, "--port", str(self.port), "--save", ""]


class PgBouncer(Server):
    """pgbouncer in transaction mode, before every database of `postgres`."""

    ready_line = "process up"
    refuses_root = True

    def __init__(self, postgres, settings=None):
        super().__init__()
        self.binary = find_binary("pgbouncer", package="pgbouncer")
        self.postgres = postgres
        self.settings = {
            "listen_addr": self.host,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": "transaction",
            "max_client_conn": 300,
            **(settings or {}),
        }

    def url(self, dbname="postgres"):
        return f"postgres://postgres@{self.host}:{self.port}/{dbname}"

    def _prepare(self):
        lines = [
            "[databases]",
            f"* = host={self.postgres.host} port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            *(f"{name} = {value}" for name, value in self.settings.items()),
        ]
        configuration = self.directory / "pgbouncer.ini"
        configuration.write_text("\n".join(lines) + "\n")
        configuration.chmod(0o644)

    def _command(self):
        return [self.binary, "pgbouncer.ini"]
