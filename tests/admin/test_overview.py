from datetime import timedelta

import pytest
import time_machine
from django.db.models import F
from django.utils import timezone

from tests.admin.pages import visit
from tests.admin.stories import INBOX, PARCELS, misaddressed, page_of, parcel, states
from tests.apps.console.models import Letter, Parcel
from workflows.models import History, Job
from workflows.operations import activity
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db
OVERVIEW = INBOX + "overview/console.parcel/"
HOUR = timedelta(hours=1)


def test_the_overview_counts_each_state_and_links_to_its_records(ann):
    misaddressed(2)
    parcel().release()
    page = visit(ann, "/admin/").follow("Overview")
    assert "Parcels 2 2 0" in page
    page = visit(ann, OVERVIEW)
    assert "Runs finished 1" in page and "Steps done 2" in page and "failed 50.0%" in page
    assert page.follow("failed").context["cl"].result_count == 2


def test_a_paused_step_says_who_and_why_and_uses_no_attempts(ann):
    question = visit(ann, OVERVIEW + "book/pause/")
    assert "required" in question.press("Pause")
    assert "ann: carrier down" in question.press("Pause", reason="carrier down")
    record = parcel()
    advance(3600)
    assert (states(), record.workflow.attempt) == (["book"], 1)
    for url in (INBOX, PARCELS, page_of(record)):
        assert "ann: carrier down" in visit(ann, url)
    assert ann.get(OVERVIEW + "book/resume/").status_code == 405
    assert ann.get(OVERVIEW + "held/pause/").status_code == 404
    visit(ann, OVERVIEW).press("Resume")
    drain()
    assert states() == ["held"]


def test_a_banner_says_when_work_is_due_and_no_worker_is_alive(ann):
    record = Parcel.objects.create()
    assert "no worker is alive" not in visit(ann, OVERVIEW)
    Job.objects.update(due=F("due") - 130)
    for url in (OVERVIEW, INBOX, PARCELS, page_of(record)):
        assert "due for 2 minutes and no worker is alive" in visit(ann, url)


def test_a_banner_says_when_records_have_no_job(ann):
    Parcel.objects.create()
    Job.objects.all().delete()
    for url in (OVERVIEW, INBOX + "overview/"):
        assert "Parcels: 1 in a step with no job" in visit(ann, url)


def over_time(first, count, **options):
    entries = History.objects.using("default")
    return activity.over_time(entries, Parcel._workflow_graph, first, HOUR, count, **options)


def test_activity_falls_into_its_periods_across_gaps_in_history():
    first = timezone.now()
    assert [period.steps for period in over_time(first, 2)] == [0, 0]
    for hours, count in ((-1, 2), (0, 1), (2, 3), (4, 1)):
        with time_machine.travel(first + HOUR * (hours + 0.5)):
            for _ in range(count):
                parcel().release()
                parcel().delete()
            parcel(postcode="1"), parcel(Letter)
    found = [(one.finished, one.steps, one.errors) for one in over_time(first, 4)]
    assert found == [(1, 2, 1), (0, 0, 0), (3, 6, 1), (0, 0, 0)]


def test_a_busy_period_is_estimated_from_a_sample():
    first = timezone.now()
    for _ in range(40):
        parcel()
    (period,) = over_time(first, 1, sample=30)
    assert (period.estimated, period.steps) == (True, 80)
