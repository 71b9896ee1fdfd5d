from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.apps.depot.models import ColdKeg, Hamper
from workflows import WorkflowError
from workflows.operations import spelling

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed",
    [
        "depot.ColdKeg",
        "coldkeg",
        " Cold Keg ",
        "cold_kegs",
        "DEPOT.cold-keg",
        "depot_coldkeg",
        "tests.apps.depot.models.ColdKeg",
    ],
)
def test_a_workflow_is_found_however_it_is_spelt(typed):
    assert spelling.workflow(typed).model is ColdKeg


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(WorkflowError, match=r"Did you mean 'depot\.Hamper'"):
        spelling.workflow("hampre")
    with pytest.raises(WorkflowError, match="Did you mean 'book_courier'"):
        spelling.step(Hamper._workflow_graph, "book curier")
    assert spelling.state(Hamper._workflow_graph, "On\N{NO-BREAK SPACE}Shelf") == "on_shelf"


def test_a_name_that_could_be_two_is_refused_unless_it_is_exact():
    assert spelling.one_of("signin", ["sign_in", "signin"], "a step") == "signin"
    with pytest.raises(WorkflowError, match="could mean sign_in or signin"):
        spelling.one_of("Sign In", ["sign_in", "signin"], "a step")


@pytest.mark.parametrize(
    "typed",
    [
        "90min",
        "90m",
        "1h30m",
        "1.5 Hours",
        "1,5h",
        "1 hour and 30 minutes",
        "1:30:00",
        "PT1H30M",
        " 5400 s ",
    ],
)
def test_a_duration_is_read_however_it_is_spelt(typed):
    assert spelling.duration(typed) == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("90", "no unit"),
        ("1:30", "hours or minutes"),
        ("6M", "minutes or months"),
        ("1.000 days", "thousands or a fraction"),
        ("-3d", "not a duration"),
        ("soon", "not a duration"),
        ("", "not a duration"),
        ("9" * 400 + "d", "not a duration"),
    ],
)
def test_an_unclear_duration_is_refused_with_the_reason(typed, why):
    with pytest.raises(WorkflowError, match=why):
        spelling.duration(typed)


@pytest.mark.parametrize(
    "typed",
    [
        *("2026-06-14", "2026/6/14", "20260614", "14 June 2026", "June 14th, 2026", "14.06.2026"),
        *("6/14/2026", "2026-06-14T00:00Z", "2026-06-14 02:00 +02:00", "2026-06-14 02:00 UTC+2"),
        *("Yesterday", "36h", "36 hours ago", "1 day, 12 hours"),
    ],
)
@time_machine.travel(NOW, tick=False)
def test_a_moment_is_read_however_it_is_spelt(typed):
    assert spelling.moment(typed) == datetime(2026, 6, 14, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("03/04/2026", "2026-03-04 or 2026-04-03"),
        ("14/06/26", "2014-06-26 or 2026-06-14"),
        ("June 14", "needs a year"),
        ("2026-06", "needs a year, a month and a day"),
        ("2026-06-14 10:00 CST", "offset"),
        ("2026-10-25 02:30", "change of the clocks"),
        ("2026-02-30", "not a date"),
        ("2026-13-01", "not a date"),
        ("30", "no unit"),
    ],
)
def test_an_unclear_moment_is_refused_with_the_reason(typed, why, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    with pytest.raises(WorkflowError, match=why):
        spelling.moment(typed)


def test_a_moment_is_in_the_projects_zone_and_naive_where_its_columns_are(settings):
    settings.TIME_ZONE = "Europe/Berlin"
    assert spelling.moment("2026-06-14 02:00") == datetime(2026, 6, 14, tzinfo=UTC)
    settings.USE_TZ = False
    assert spelling.moment("2026-06-14T00:00Z") == datetime(2026, 6, 14, 2)
