"""The other tests trust these tools to start real things and to leave nothing behind."""

import os
import signal

import psutil
import psycopg
import pytest
import redis
from django_q.tasks import async_task, result

from tests.support.servers import PgBouncer, Postgres, Redis
from tests.support.waiting import wait_until


@pytest.mark.postgres
def test_committed_rows_outlive_a_crash_of_postgres_behind_pgbouncer():
    with Postgres() as postgres, PgBouncer(postgres) as pooler:
        with psycopg.connect(postgres.create_database("kept")) as connection:
            connection.execute("create table numbers as select 7")
        postgres.restart("immediate")
        with psycopg.connect(pooler.url("kept")) as connection:
            assert connection.execute("select * from numbers").fetchall() == [(7,)]
        directory = postgres.directory
    assert not directory.exists()


def test_a_restart_empties_redis():
    with Redis() as server:
        assert redis.from_url(server.url()).set("key", "value")
        server.restart()
        assert redis.from_url(server.url()).get("key") is None


def test_a_cluster_shares_the_test_database_and_kill_leaves_no_process(cluster):
    running = cluster(q_cluster={"workers": 1})
    task = async_task("os.getpid")
    assert [wait_until(lambda: result(task))] == running.worker_pids

    roles = {running.pid, running.sentinel_pid, running.pusher_pid, running.monitor_pid}
    family = [running.pid, *(child.pid for child in psutil.Process(running.pid).children(True))]
    assert len(roles) == 4
    assert {*roles, *running.worker_pids} <= set(family) == set(running.pids)

    os.kill(running.worker_pids[0], signal.SIGSTOP)
    running.kill()
    assert running.pids == []
    assert running.start().stop() == 0
