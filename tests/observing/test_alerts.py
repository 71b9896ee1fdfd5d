"""The recipe in the manual, as it is printed there."""

import django
import pytest
import time_machine
from django.core.cache import cache

from tests.apps.depot.helpers import failed_hampers
from tests.manual.blocks import ROOT, blocks
from workflows.signals import failure_opened

pytestmark = pytest.mark.django_db


@pytest.fixture
def recipe(settings):
    settings.ADMINS = [("Ops", "ops@example.com")] if django.VERSION < (6,) else ["ops@example.com"]
    [code] = [code for _, code, _ in blocks(ROOT / "docs/observing.md") if "alert_once" in code]
    namespace = {}
    exec(code, namespace)
    yield namespace
    failure_opened.disconnect(namespace["alert_once"])
    cache.clear()


def test_a_group_alerts_once_and_again_only_after_a_quiet_hour(recipe, mailoutbox):
    with time_machine.travel(1_800_000_000) as clock:
        for number in range(3):
            failed_hampers(5, OSError(f"scale {number} is off"))
            clock.shift(3000)
        assert [mail.body for mail in mailoutbox] == ["scale 0 is off"]
        failed_hampers(5, KeyError("region"))
        assert len(mailoutbox) == 2
        clock.shift(700)
        failed_hampers(5, OSError("scale 9 is off"))
        assert len(mailoutbox) == 3


def test_an_alert_that_could_not_be_sent_is_tried_with_the_next_failure(recipe, mailoutbox):
    send = recipe["mail_admins"]
    recipe["mail_admins"] = lambda *message: 1 / 0
    failed_hampers(1)
    recipe["mail_admins"] = send
    failed_hampers(2)
    assert sum("is failing at weigh" in mail.subject for mail in mailoutbox) == 1
