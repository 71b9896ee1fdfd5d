"""A transition with no target leaves the version as it was, yet one answer runs it once."""

import pytest

from tests.admin.pages import visit
from tests.admin.stories import PARCELS, page_of, parcel
from workflows.admin import confirming
from workflows.testing import drain

pytestmark = pytest.mark.django_db
AMOUNT = {"argument-amount": "5"}


def runs(record):
    return record.workflow.history.filter(transition="insure").count()


def test_a_records_form_that_is_sent_twice_acts_once(ann):
    record = parcel()
    question = visit(ann, page_of(record)).follow("Insure")
    page = question.press("Insure", **AMOUNT)
    assert "has been run on it since" in question.press("Insure", **AMOUNT)
    assert runs(record) == 1
    page.follow("Insure").press("Insure", **AMOUNT)
    assert runs(record) == 2


def test_another_transition_does_not_make_the_form_stale(ann):
    record = parcel()
    question = visit(ann, page_of(record)).follow("Insure")
    record.annotate(text="fragile")
    question.press("Insure", **AMOUNT)
    assert runs(record) == 1


@pytest.mark.parametrize("at_once", [100, 0], ids=["in the request", "on the cluster"])
@pytest.mark.parametrize("across", ["0", "1"], ids=["ticked", "all that match"])
def test_a_confirmation_that_is_sent_twice_acts_once(ann, monkeypatch, across, at_once):
    monkeypatch.setattr(confirming, "AT_ONCE", at_once)
    record = parcel()
    chosen = {"action": "workflow_insure", "_selected_action": record.pk, "select_across": across}
    for expected in (1, 2):
        question = visit(ann, PARCELS).press(("Go", "Run"), **chosen)
        question.press("Insure 1", **AMOUNT)
        question.press("Insure 1", **AMOUNT)
        drain()
        assert runs(record) == expected
