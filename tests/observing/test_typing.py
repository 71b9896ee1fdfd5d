import re
import subprocess
import sys

import pytest

from tests.support.cluster import ROOT

# A comment names the error that mypy must report on its line, and there may be no other.
MODELS = """
from typing import assert_type

from django.contrib.auth.models import User
from django.db import models

from workflows import Context, End, Goto, Retry, Wait, connector, step, transition
from workflows.models import Workflow


class Order(Workflow):
    charge_id = models.CharField(max_length=64)

    @step(next="approval", goto=["paid"], retry=Retry(max_attempts=3))
    def reserve(self, ctx: Context) -> Goto | None:
        assert_type(ctx.attempt, int)
        print(ctx.atempt)  # attr-defined
        print(ctx.error.message)  # union-attr
        return Goto("paid")

    approval = Wait()

    @transition(source="approval", target="charge")
    def approve(self, limit: int = 0) -> str:
        return "approved"

    @connector(next="paid")
    async def charge(self, ctx: Context) -> None:
        self.charge_id = assert_type(ctx.idempotency_key, str)

    @step(next="paid")  # arg-type
    def returns_a_value(self, ctx: Context) -> bool:
        return False

    @step(next="paid", retry=3)  # arg-type
    def retries(self, ctx: Context) -> None: ...

    paid = End()


def view(user: User) -> None:
    order = assert_type(Order.objects.failed(step="charge").get(), Order)
    assert_type(order.approve(by=user, reason="ok"), str)
    assert_type(order.approve(limit=5), str)
    assert_type(order.workflow.attempt, int)
    order.approve(limit="five")  # call-overload
    order.approve(user=user)  # call-overload
    order.retry(by=user, replay="no")  # arg-type
"""
SETTINGS = """
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "workflows", "store"]
"""
CONFIG = """
[mypy]
strict = True
follow_imports = silent
mypy_path = {root}
plugins = mypy_django_plugin.main

[mypy.plugins.django-stubs]
django_settings_module = store.settings
"""


@pytest.mark.slow
@pytest.mark.sqlite
def test_a_users_mypy_understands_handlers_and_transitions(tmp_path):
    (store := tmp_path / "store").mkdir()
    for name, text in {"__init__": "", "models": MODELS, "settings": SETTINGS}.items():
        (store / f"{name}.py").write_text(text)
    (tmp_path / "mypy.ini").write_text(CONFIG.format(root=ROOT))
    command = [sys.executable, "-m", "mypy", "store/models.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    found = re.findall(r"^store/models.py:(\d+): error: .*\[([\w-]+)\]$", result.stdout, re.M)
    lines = enumerate(MODELS.splitlines(), 1)
    expected = [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
    assert found == expected, result.stdout + result.stderr
