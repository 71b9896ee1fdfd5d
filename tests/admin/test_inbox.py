import csv
import io
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from tests.admin.pages import visit
from tests.admin.stories import INBOX, PARCELS, misaddressed, page_of, parcel, states
from tests.apps.console.models import Crate, Letter, Parcel, Telegram
from workflows.admin import groups
from workflows.models import Batch, Execution, Failure, History
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def timed_out(message="No answer after 30 s", **fields):
    record = parcel(trouble=message, **fields)
    advance(600)
    return record


def test_the_index_links_the_inbox_with_a_count(ann):
    misaddressed(3)
    parcel(Letter)
    assert "No such postcode" in visit(ann, "/admin/").follow("Failures (3)")


def test_failures_that_differ_only_in_numbers_fall_together(ann):
    misaddressed(3)
    timed_out()
    oldest = Failure.objects.order_by("id").first()
    Failure.objects.filter(pk=oldest.pk).update(opened_at=timezone.now() - timedelta(hours=5))

    inbox = visit(ann, INBOX)
    largest, other = inbox.context["rows"]
    assert (largest.step, largest.count, other.count, other.unknown) == ("check_address", 3, 1, 1)
    assert [not bar.empty for bar in largest.trend][-4:] == [False, True, False, True]
    assert "5 hours ago" in inbox

    group = inbox.follow("ValueError: No such postcode")
    assert "All 3 failures" in group and "in check_address" in group


@pytest.mark.parametrize(
    ("choice", "left"),
    [
        ("book", 1),
        ("ValueError", 2),
        ("Outcome unknown", 1),
        ("Older than 24", 1),
        ("Past hour", 2),
    ],
)
def test_the_sidebar_filters(ann, choice, left):
    misaddressed(2)
    timed_out()
    Failure.objects.filter(step="book").update(opened_at=timezone.now() - timedelta(days=2))
    inbox = visit(ann, INBOX + "?view=records")
    assert len(inbox.follow(choice).context["rows"]) == left


def test_search_finds_a_message_or_a_record_as_it_is_shown(ann):
    first, _second = misaddressed(2)
    timed_out("Gateway hiccup")
    assert visit(ann, INBOX + "?q=+HICCUP").context["total"] == 1
    assert [
        one.record for one in visit(ann, f"{INBOX}?view=records&q={first}").context["rows"]
    ] == [str(first.pk)]
    assert "No failures match" in visit(ann, INBOX + "?q=" + "9" * 40)


@pytest.mark.parametrize("query", ["age=soon", "page=0", "q=%00", "outcome=perhaps"])
def test_a_filter_that_cannot_be_read_is_refused_and_never_widened(ann, query):
    misaddressed(1)
    assert "could not be read" in visit(ann, f"{INBOX}?{query}")
    assert "could not be read" in visit(ann, f"{INBOX}bulk/?action=retry&{query}")


def test_pages_cover_every_failure_once(ann):
    misaddressed(60)
    first = visit(ann, INBOX + "?view=records")
    rows = [*first.context["rows"], *first.follow("Next").context["rows"]]
    assert sorted(one.pk for one in rows) == sorted(Failure.objects.values_list("pk", flat=True))


def test_every_kind_of_key_and_model_leads_to_its_record_and_is_retried(admin_client):
    records = [parcel(Letter), parcel(Telegram, code="a/b_c d?"), parcel(Crate, postcode="1")]
    listed = visit(admin_client, INBOX + "?view=records")
    assert {one.link.url for one in listed.context["rows"]} == set(map(page_of, records))
    for record in records:
        assert "Retry: done" in listed.follow(str(record)).press("Retry")
    drain()
    assert "Retry: 3 done" in visit(admin_client, INBOX).press("Retry").press("Retry 3 failures")


def test_a_retry_touches_only_the_failures_that_were_confirmed(ann):
    resolved, *_others = misaddressed(3)
    timed_out()
    question = visit(ann, INBOX).press("Retry")
    assert "Retry 4 failures?" in question and "Outcome unknown: 1" in question
    assert "Parcel failed check_address 3" in question

    resolved.abandon()
    latecomer = parcel(postcode="7")
    answer = question.press("Retry 4", reason="fixed")

    assert "Retry: 3 done" in answer and "moved on since you were asked: 1" in answer
    assert list(Parcel.objects.failed()) == [latecomer]
    assert History.objects.filter(reason="fixed", actor_name="ann").count() == 3


def test_if_more_match_than_were_confirmed_it_asks_again(sign_in):
    south = sign_in("south-sam", "view_parcel", "retry_parcel")
    parcel(postcode="1", depot="south"), parcel(postcode="2")
    question = visit(south, INBOX).press("Retry")
    Parcel.objects.update(depot="south")
    assert "Retry 2 failures?" in question.press("Retry 1")
    assert Failure.objects.count() == 2


def test_ticked_groups_and_failures_narrow_the_action(ann):
    misaddressed(2)
    timed_out()
    inbox = visit(ann, INBOX)
    assert "Retry 2 failures?" in inbox.press("Retry", group=inbox.context["rows"][0].value)
    records = inbox.follow("Records")
    records.press("Retry", failure=records.context["rows"][0].value).press("Retry 1 failure")
    assert states() == ["book", "failed", "failed"]


@pytest.mark.parametrize(("answer", "label"), [({}, "cancelled"), ({"keep": "on"}, "")])
def test_abandoning_needs_a_reason_and_says_what_it_undoes(ann, answer, label):
    timed_out()
    question = visit(ann, INBOX).press("Abandon")
    assert "Parcel book cancel_booking 1" in question
    refused = question.press("Abandon the record", **answer)
    assert "This field is required" in refused and states() == ["review"]

    refused.press("Abandon the record", reason="duplicates")
    drain()
    assert list(Parcel.objects.values_list("state", "label")) == [("abandoned", label)]


def test_the_confirmation_counts_a_step_that_an_earlier_abandon_left_standing(ann):
    timed_out(), timed_out()
    Execution.objects.update(undo="skipped")
    Execution.objects.filter(pk=Execution.objects.last().pk).update(superseded=True)
    question = visit(ann, INBOX).press("Abandon")
    assert "Parcel book cancel_booking 1" in question
    question.press("Abandon the records", reason="duplicates")
    drain()
    assert Parcel.objects.filter(label="cancelled").count() == 1


def test_a_get_changes_nothing_even_with_a_ticket(ann):
    misaddressed(1)
    ticket = dict(visit(ann, INBOX).press("Retry").context["carried"])["ticket"]
    assert "Retry 1 failure?" in visit(ann, f"{INBOX}bulk/?action=retry&ticket={ticket}")
    assert Failure.objects.count() == 1


def test_a_large_retry_goes_to_the_cluster_and_reports_what_it_skipped(ann):
    gone, *_others = misaddressed(110)
    Parcel.objects.update(postcode="N1")
    batch = visit(ann, INBOX).press("Retry").press("Retry 110")
    assert "0 of 110" in batch and "0 of 110" in visit(ann, INBOX)
    gone.abandon()
    drain()
    finished = visit(ann, INBOX).follow("Bulk actions").follow("Retry 110 records")
    assert "Done 109 Skipped 1" in finished
    assert f"Its failure had already been resolved. {gone}" in finished


def test_the_inbox_refreshes_once_more_if_a_batch_ends_while_it_is_drawn(ann, monkeypatch):
    misaddressed(110)
    visit(ann, INBOX).press("Abandon").press("Abandon the records", reason="hopeless")
    find = groups.find
    monkeypatch.setattr(groups, "find", lambda *args, **kw: (find(*args, **kw), drain())[0])
    stale = visit(ann, INBOX)
    assert "All 110 failures" in stale and "data-refresh" in stale.html
    assert "data-refresh" not in visit(ann, INBOX).html


def test_a_spread_retry_can_be_stopped(ann, sign_in):
    misaddressed(4)
    Parcel.objects.update(postcode="N1")
    batch = visit(ann, INBOX).press("Retry").press("Retry 4", spread="3600")
    advance(1000)
    viewer, stop = sign_in("vic", "view_parcel"), f"{INBOX}batches/{Batch.objects.get().pk}/stop/"
    assert "Stop" not in visit(viewer, batch.url).buttons
    assert (viewer.post(stop).status_code, ann.get(stop).status_code) == (403, 405)
    assert "Not reached 2" in batch.press("Stop")


def test_the_export_holds_no_formula(ann):
    messages = ["=1+1", "@SUM(A1)", "a; -2", "line\n+3", "plain, “text”"]
    for message in messages:
        timed_out(message)
    response = visit(ann, INBOX).send("Export CSV")
    rows = csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig")))
    assert [row["message"] for row in rows] == [
        *("'=1+1", "'@SUM(A1)", "a;' -2", "line\n'+3", "plain, “text”")
    ]


def test_error_text_is_text_on_every_page(ann):
    record = timed_out('"><script>alert(1)</script> https://bob:hunter2@carrier.test/')
    Parcel.objects.update(trouble="")
    record.annotate("x", reason="<script>alert(2)</script>")
    group = visit(ann, INBOX).follow("TimeoutError: ")
    others = (INBOX, PARCELS, page_of(record))
    for page in (group, *(visit(ann, url) for url in others)):
        assert "<script>alert(1)" in page
        assert "<script>alert" not in page.html and "hunter2" not in page.html


def test_no_page_makes_more_queries_for_more_rows(sign_in):
    south = sign_in("south-sam", "view_parcel", "retry_parcel", "abandon_parcel")
    record = timed_out(depot="south")
    rest = ("", "?view=records", "bulk/?action=abandon", "overview/", "overview/console.parcel/")
    urls = [*(INBOX + one for one in rest), PARCELS, page_of(record)]

    def counts():
        for url in urls:
            with CaptureQueriesContext(connection) as queries:
                visit(south, url)
            yield len(queries)

    before = list(counts())
    for word in "abcdefgh":
        timed_out(f"Trouble {word}", depot="south")
        record.annotate(word)
    assert list(counts()) == before


def test_the_confirmation_goes_by_where_the_record_of_an_unapplied_result_is_now(ann):
    record = parcel(trouble="No answer")
    Execution.objects.update(outcome="returned", result='{"fields": {}, "returned": null}')
    record.state = "held"
    record.save()
    assert "Parcel held abandoned 1" in visit(ann, INBOX).press("Abandon")
    record.release()
    assert "Parcel sent book 1" in visit(ann, INBOX).press("Dismiss")
    assert "nothing left that this applies to" in visit(ann, INBOX).press("Abandon")
