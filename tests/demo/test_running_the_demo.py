"""`manage.py demo`, which is what `make demo` runs."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from urllib.request import urlopen

import psutil
import pytest
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.contrib.auth.models import User
from django.core.management import call_command

from project.shop.models import Order
from project.standins.gateway import Card
from tests.support.cluster import current_database_url, wait_until
from tests.support.servers import HOST, free_port

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.urls("project.urls")]


class Demo:
    def __init__(self, directory, port, database_url):
        self.port = port
        self.output = directory / "output"
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "manage.py", "demo", "--port", str(port)],
                cwd=settings.BASE_DIR,
                env={
                    **os.environ,
                    "DJANGO_SETTINGS_MODULE": "project.settings",
                    "DEMO_DIR": str(directory),
                    "DATABASE_URL": database_url,
                },
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def login(self):
        wait_until(lambda: "Ctrl-C" in self.output.read_text() or self.process.poll(), 120)
        assert self.process.poll() is None, self.output.read_text()
        return re.search(r"Login +(\S+) / (\S+)", self.output.read_text()).groups()

    def get(self, path):
        with urlopen(f"http://{HOST}:{self.port}{path}") as response:
            return response.read().decode()

    def end(self, send, number):
        family = psutil.Process(self.process.pid).children(recursive=True)
        send(self.process.pid, number)
        assert self.process.wait(60) == 0, self.output.read_text()
        wait_until(lambda: not any(map(is_alive, family)))

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda port, database_url="": stack.enter_context(
            contextlib.closing(Demo(tmp_path, port, database_url))
        )


def test_seeded_orders_run_by_themselves_and_a_retry_finishes_one(start, transactional_db):
    demo = start(free_port(), current_database_url())
    username, password = demo.login()
    operator = User.objects.get(username=username)
    assert PBKDF2PasswordHasher().verify(password, operator.password)

    order = wait_until(Order.objects.failed().filter(card=Card.OUTAGE).first, 90)
    order.retry(by=operator)
    wait_until(Order.objects.filter(pk=order.pk, state="shipped").exists)
    assert f"by {username}" in demo.get(order.get_absolute_url())
    demo.end(os.kill, signal.SIGTERM)


@pytest.mark.sqlite
def test_ctrl_c_stops_everything_and_a_second_run_keeps_the_login_and_the_orders(start):
    port = free_port()
    runs = []
    for _ in range(2):
        demo = start(port)
        runs.append((demo.login(), re.findall(r"/orders/\d+/", demo.get("/"))))
        assert "font" in demo.get("/static/shop/shop.css")
        demo.end(os.killpg, signal.SIGINT)
    assert runs[0][1]
    assert runs[0] == runs[1]


@pytest.mark.sqlite
def test_a_port_that_is_taken_is_named_with_the_cure(start):
    with socket.create_server((HOST, 0)) as taken:
        demo = start(taken.getsockname()[1])
        assert demo.process.wait(60) == 1
    assert f"port {demo.port}" in demo.output.read_text()
    assert "make demo PORT=" in demo.output.read_text()


def test_the_demo_has_no_missing_migration(db):
    apps = [name.split(".")[1] for name in settings.INSTALLED_APPS if name.startswith("project.")]
    call_command("makemigrations", *apps, check=True)
