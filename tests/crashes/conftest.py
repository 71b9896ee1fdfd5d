import subprocess
from types import SimpleNamespace

import pytest
from django.db import connection

from tests.apps.crashes import ledger
from tests.crashes.watching import LEASE
from tests.support.servers import PgBouncer, Postgres


@pytest.fixture(autouse=True)
def _fresh_ledger(tmp_path, monkeypatch):
    monkeypatch.setenv(ledger.VARIABLE, str(tmp_path))


@pytest.fixture
def start(cluster):
    """A cluster with a short lease. Capitals go to WORKFLOWS, and the rest to Q_CLUSTER."""

    def start_cluster(url=None, *, settings=None, **options):
        workflows = {name: value for name, value in options.items() if name.isupper()}
        q_cluster = {name: value for name, value in options.items() if name.islower()}
        return cluster(
            url,
            q_cluster={"workers": 1, "guard_cycle": 0.25, **q_cluster},
            workflows={"LEASE": LEASE, **workflows},
            settings=settings,
            # On Django 6.1 they need SQLite's write lock, which a frozen cluster may hold.
            options=["--skip-checks"],
        )

    return start_cluster


@pytest.fixture
def pooled_url(transactional_db):
    """The test's database, through pgbouncer in transaction mode."""
    database = connection.settings_dict
    with PgBouncer(SimpleNamespace(host=database["HOST"], port=database["PORT"])) as pooler:
        yield pooler.url(database["NAME"])


@pytest.fixture
def own_postgres(transactional_db):
    """Moves the test to a copy of its database, on a server that it may stop."""
    database = connection.settings_dict
    name, port = database["NAME"], database["PORT"]
    with Postgres() as server:
        source = f"postgres://{database['USER']}@{database['HOST']}:{port}/{name}"
        dump = subprocess.check_output([server.binaries / "pg_dump", source])
        restore = [server.binaries / "psql", "--quiet", server.create_database(name)]
        subprocess.run(restore, input=dump, check=True, capture_output=True)
        connection.close()
        database["PORT"] = server.port
        try:
            yield server
        finally:
            connection.close()
            database["PORT"] = port
