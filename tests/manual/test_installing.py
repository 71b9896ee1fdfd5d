"""Installs the package as a user would, outside the checkout, and follows the README."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.manual.blocks import ROOT, blocks
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.sqlite, pytest.mark.slow, pytest.mark.timeout(600)]

SEE_THE_INBOX = """
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.test import Client
from django.urls import reverse
import re
client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.create_superuser("operator"))
page = client.get(reverse("admin:workflows_failure_changelist")).content.decode()
assert "Card declined." in page, page
ours = re.findall(r'/static/(workflows/[^"]+)', page)
assert ours and all(map(finders.find, ours)), ours
"""


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"


def built_wheel(directory):
    run([sys.executable, "-m", "build", "--outdir", directory, ROOT])
    (wheel,), (sdist,) = directory.glob("*.whl"), directory.glob("*.tar.gz")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"workflows/py.typed", "workflows/migrations/0001_initial.py"} <= set(names)
    assert all(name.startswith(("workflows/", "django_fsm_workflows-")) for name in names)
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "/." in name and "gitignore" not in name]
    return str(wheel)


def git_url(directory):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_readme_takes_one_record_to_its_end_and_one_to_the_inbox(source, tmp_path):
    venv, site = tmp_path / "venv", tmp_path / "site"
    site.mkdir()
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    install = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install"]
    run([*install, "--no-compile", source(tmp_path / "dist")])
    ours = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["PATH"] = f"{venv / 'bin'}{os.pathsep}{environment['PATH']}"
    shell = {"shell": True, "cwd": site, "env": environment}

    with contextlib.ExitStack() as stack:
        for language, code, _line in blocks(ROOT / "README.md"):
            if language == "python":
                with (site / code.splitlines()[0].removeprefix("# ")).open("a") as file:
                    file.write(code)
            for command in code.splitlines() if language == "sh" else ():
                if command.endswith("qcluster"):
                    cluster = subprocess.Popen(command, start_new_session=True, **shell)
                    stack.callback(cluster.wait)
                    stack.callback(os.killpg, cluster.pid, signal.SIGKILL)
                else:
                    run(command, **shell)
        database = stack.enter_context(contextlib.closing(sqlite3.connect(site / "db.sqlite3")))
        states = "SELECT state FROM shop_order ORDER BY id"
        wait_until(lambda: database.execute(states).fetchall() == [("paid",), ("needs_review",)])
        run("python manage.py shell", input=SEE_THE_INBOX, **shell)
