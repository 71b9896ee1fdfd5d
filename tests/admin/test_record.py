import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from tests.admin.pages import visit
from tests.admin.stories import EVERYTHING, INBOX, PARCELS, misaddressed, page_of, parcel, states
from tests.apps.console.models import Crate, Memo, Parcel, Telegram, UrgentParcel
from tests.support.runs import fresh
from workflows.models import Execution, Job
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


@pytest.fixture
def unanswered():
    record = parcel(trouble="No answer")
    advance(600)
    return fresh(record)


def test_the_page_says_what_is_wrong_and_what_can_be_done(ann, unanswered):
    page = visit(ann, page_of(unanswered))
    for text in ("TimeoutError: No answer", "Outcome unknown", "Attempts used 2 of 2", "in book"):
        assert text in page
    assert unanswered.workflow.failure.key in page and "key first used" in page
    assert {"Retry", "Abandon", "Annotate", "Retry under a fresh key"} <= page.buttons
    assert "Release" not in page.buttons
    assert "wf-review wf-visited wf-current" in page.html


def test_a_waiting_retry_shows_its_time_and_can_run_now(ann):
    record = parcel(trouble="No answer")
    page = visit(ann, page_of(record))
    assert "Attempts used 1 of 2 Next attempt in " in page and "TimeoutError: No answer" in page
    Parcel.objects.update(trouble="")
    page.press("Run now", reason="it is back")
    drain()
    page = visit(ann, page_of(record))
    assert "ann : it is back" in page and f"label = {fresh(record).label}" in page
    assert "timeout → returned" in page


def test_a_kept_event_is_shown(ann):
    record = parcel(trouble="No answer")
    record.workflow.send("insure", key="evt_1", amount=7)
    page = visit(ann, page_of(record))
    assert "insure Kept evt_1" in page and '"amount": 7' in page


def test_each_user_is_offered_the_transitions_that_they_may_run(ann, sign_in):
    record = parcel()
    assert visit(ann, page_of(record)).buttons == {"Release", "Insure", "Annotate", "Abandon"}
    rob = sign_in("rob", "view_parcel", "release_parcel")
    assert visit(rob, page_of(record)).buttons == {"Release"}
    visit(rob, page_of(record)).press("Release")
    assert states() == ["sent"]


def test_a_transitions_arguments_come_from_its_form_or_its_signature(ann):
    record = parcel()
    form = visit(ann, page_of(record)).follow("Insure")
    assert "Enter a number" in form.press("Insure", **{"argument-amount": "lots"})
    form.press("Insure", **{"argument-amount": " 2.50 ", "argument-express": "on"})
    assert fresh(record).note == "Decimal('2.50') True"
    visit(ann, page_of(record)).follow("Annotate").press("Annotate", **{"argument-text": "hi"})
    assert fresh(record).note == "hi"


def test_a_transition_that_raises_is_reported_and_changes_nothing(ann):
    record = parcel()
    form = visit(ann, page_of(record)).follow("Annotate")
    answer = form.press("Annotate", **{"argument-text": "unsavable"})
    assert "Nothing was done. It raised builtins.RuntimeError" in answer
    assert fresh(record).note == ""


def test_a_fresh_key_needs_its_warning_acknowledged(ann, unanswered):
    old = unanswered.workflow.failure.key
    Parcel.objects.update(trouble="")
    warning = visit(ann, page_of(unanswered)).follow("Retry under a fresh key")
    assert "This can charge twice" in warning and old in warning
    assert "required" in warning.press("Retry under", reason="key expired")
    warning.press("Retry under", reason="key expired", checked="on")
    drain()
    assert fresh(unanswered).label not in ("", old)


def test_a_journaled_result_can_be_dropped_for_a_call_under_the_same_key(ann, unanswered):
    key = unanswered.workflow.failure.key
    Parcel.objects.update(trouble="")
    result = '{"fields": {"label": "bad"}, "returned": null}'
    Execution.objects.update(outcome="returned", result=result)
    page = visit(ann, page_of(unanswered))
    assert "label = bad" in page
    page.follow("Call again").press("Call again")
    drain()
    assert fresh(unanswered).label == key


def test_abandoning_lists_what_it_undoes_and_can_leave_it(ann):
    record = parcel()
    question = visit(ann, page_of(record)).follow("Abandon")
    assert "book , by cancel_booking" in question and states() == ["held"]
    assert "book Not undone" in question.press("Abandon", reason="by hand", keep="on")


@pytest.mark.parametrize(("skip", "outcome"), [(True, "Not undone"), (False, "Undone")])
def test_a_failed_compensation_is_retried_or_skipped(ann, skip, outcome):
    record = parcel(trouble="refund")
    record.abandon()
    drain()
    Parcel.objects.update(trouble="")
    page = visit(ann, page_of(record))
    assert "no refunds" in page and "book To be undone" in page
    page.follow("Skip…").press("Skip", reason="written off") if skip else page.press("Retry")
    drain()
    assert f"book {outcome}" in visit(ann, page_of(record))
    assert record.workflow.status == "abandoned"


def test_an_unapplied_result_is_dismissed_with_a_reason(ann):
    record = parcel(trouble="No answer")
    Execution.objects.update(outcome="returned", result='{"fields": {}, "returned": null}')
    record.abandon(compensate=False)
    assert "Nothing was done" in visit(ann, INBOX).press("Abandon")
    page = visit(ann, page_of(record))
    assert "The call did happen" in page and page.buttons == {"Dismiss"}
    question = page.follow("Dismiss")
    assert "required" in question.press("Dismiss")
    assert "ann : settled by phone" in question.press("Dismiss", reason="settled by phone")
    assert record.workflow.status == "abandoned"


def test_an_unstarted_record_is_started_and_a_plain_transition_is_run(admin_client, sign_in):
    record = parcel(Telegram, code="draft", broken=False)
    visit(admin_client, page_of(record)).press("Start")
    drain()
    assert visit(sign_in("vic", "view_telegram"), page_of(record)).buttons == set()
    visit(admin_client, page_of(record)).press("Resend")
    assert (states(Telegram), record.workflow.jobs.count()) == (["post"], 1)


def test_a_stale_page_is_refused_even_if_the_record_came_back(ann, sign_in):
    record = parcel(postcode="1")
    page = visit(ann, page_of(record))
    question = page.follow("Abandon")
    visit(sign_in("bob", *EVERYTHING), page_of(record)).press("Retry")
    drain()
    for answer in (
        page.press("Retry"),
        question.press("Abandon", reason="x"),
        page.follow("Abandon"),
    ):
        assert "Nothing was done" in answer and "was bob (retry)" in answer
    assert record.workflow.history.filter(triggered_by="manual").count() == 1


def test_an_action_needs_a_post_and_a_version(ann):
    record = parcel()
    url = f"{PARCELS}{record.pk}/workflow/do-release/act/"
    ann.get(f"{url}?_version={record.state_version}")
    ann.post(url)
    assert states() == ["held"]


def test_a_field_is_corrected_and_retried_in_one_go(ann):
    record = parcel(postcode="1")
    visit(ann, page_of(record)).press("Save and retry", postcode="E2", _reason="typo")
    drain()
    assert states() == ["held"]
    assert record.workflow.history.get(transition="retry").reason == "typo"


def test_the_form_writes_only_what_the_operator_edited(ann):
    record = parcel(note="first")
    night, day = (Group.objects.create(name=name) for name in ("night", "day"))
    Parcel.objects.update(trouble=" two\nlines ")
    page = visit(ann, page_of(record))
    record.annotate("set meanwhile")
    record.watchers.add(night)

    invalid = page.press("Save", postcode="E2", depot="")
    invalid.press("Save", depot="east")

    saved = fresh(record)
    assert (saved.postcode, saved.depot, saved.note) == ("E2", "east", "set meanwhile")
    assert (saved.trouble, list(saved.watchers.all())) == (" two\nlines ", [night])

    record.watchers.clear()
    invalid = visit(ann, page_of(record)).press("Save", watchers=[day.pk], note="", depot="")
    invalid.press("Save", depot="east")
    assert (list(record.watchers.all()), fresh(record).note) == ([day], "")


def test_a_stale_form_is_refused_but_keeps_the_edits(ann):
    record = Parcel.objects.create()
    page = visit(ann, page_of(record))
    drain()
    refused = page.press("Save", note="fragile")
    assert "is now in “held”" in refused and fresh(record).note == ""
    refused.press("Save")
    assert fresh(record).note == "fragile" and fresh(record).label


def test_the_state_is_not_a_field(ann):
    record = parcel()
    visit(ann, page_of(record)).press("Save", state="sent", state_version=99)
    assert (fresh(record).state, fresh(record).state_version) == ("held", record.state_version)


def test_a_state_field_of_the_models_own_is_not_editable_either(admin_client):
    memo = Memo.objects.create()
    visit(admin_client, page_of(memo)).press("Save", status="filed", title="New")
    assert (fresh(memo).status, fresh(memo).title) == ("open", "New")


def test_fields_of_every_kind_are_left_alone_unless_edited(admin_client):
    memo = Memo.objects.create(read_at=timezone.now(), details={"b": 1, "a": [1.0]})
    page = visit(admin_client, page_of(memo))
    meanwhile = {
        "read_at": timezone.now().replace(year=2020, microsecond=123456),
        "urgent": True,
        "details": {"c": None},
        "circle": Group.objects.create(name="board").pk,
    }
    Memo.objects.update(**meanwhile)
    page.press("Save", title="New")
    assert Memo.objects.values("title", *meanwhile).get() == {"title": "New", **meanwhile}

    emptied = {"read_at_0": "", "read_at_1": "", "urgent": [], "details": "[]", "circle": ""}
    visit(admin_client, page_of(memo)).press("Save", **emptied)
    assert Memo.objects.values_list(*meanwhile).get() == (None, False, [], None)


def test_adding_a_record_starts_it(admin_client):
    visit(admin_client, PARCELS + "add/").press("Save")
    drain()
    assert states() == ["held"]


def test_a_record_with_no_job_says_so(ann):
    record = Parcel.objects.create()
    Job.objects.all().delete()
    assert "This record has no job" in visit(ann, page_of(record))


def test_a_long_timeline_is_cut_until_asked_for(ann):
    record = parcel()
    for number in range(55):
        record.annotate("x", reason=f"note {number}.")
    page = visit(ann, page_of(record))
    assert "note 54." in page and "note 0." not in page
    assert "note 0." in page.follow("Show earlier")


def act_on(page, action, *records, **extra):
    ticked = [record.pk for record in records]
    return page.press(
        "Go" if "Go" in page else "Run", action=action, _selected_action=ticked, **extra
    )


def test_the_changelist_shows_and_filters_by_status(ann):
    parcel(postcode="1"), parcel(), parcel(trouble="No answer"), parcel(Crate).release()
    listed = visit(ann, PARCELS)
    assert "failed Failed No such postcode: 1" in listed
    shown = {"Failed": "failed", "Waiting": "held", "Retrying": "book", "Completed": "sent"}
    for choice, state in {**shown, "held": "held"}.items():
        assert [one.state for one in listed.follow(choice).context["cl"].result_list] == [state]


def test_a_selection_leaves_out_what_moved_since_the_list_was_opened(ann):
    moved, *others = misaddressed(3)
    listed = visit(ann, PARCELS)
    moved.retry()
    drain()
    question = act_on(listed, "workflow_retry", moved, *others)
    assert "moved since you opened the page: 1" in question
    assert "Retry: 2 done" in question.press("Retry 2 failures")
    assert fresh(moved).state == "failed"


def test_a_selection_goes_through_a_transition_with_its_form(ann):
    held, failed = parcel(), parcel(postcode="1")
    question = act_on(visit(ann, PARCELS), "workflow_insure", held, failed)
    assert "their state does not allow it: 1" in question
    question.press("Insure 1 parcel").press("Insure 1 parcel", **{"argument-amount": "3"})
    assert fresh(held).note == "Decimal('3') False"


def test_all_that_match_means_those_that_were_there_when_asked(ann):
    first, _second = parcel(), parcel()
    question = act_on(visit(ann, PARCELS), "workflow_abandon", first, select_across="1")
    assert "Parcel book cancel_booking 2" in question
    parcel()
    question.press("Abandon 2 parcels", reason="recall")
    assert states() == ["abandoned", "abandoned", "held"]


def test_a_proxy_acts_under_its_own_permissions(sign_in):
    una = sign_in("una", "view_urgentparcel", "retry_urgentparcel")
    record = parcel(UrgentParcel, postcode="1")
    assert "Retry: done" in visit(una, page_of(record)).press("Retry")
    drain()
    assert "1 done" in visit(una, "/admin/").follow("Failures (1)").press("Retry").press("Retry 1")


@pytest.mark.postgres
def test_a_long_changelist_says_that_its_total_is_an_estimate(ann, monkeypatch):
    misaddressed(3)
    assert "is an estimate" not in visit(ann, PARCELS)
    monkeypatch.setattr("workflows.admin.changelist.COUNTED_UP_TO", 2)
    listed = visit(ann, PARCELS)
    assert "is an estimate" in listed and len(listed.context["cl"].result_list) == 3


def test_a_plain_transition_is_in_the_timeline_with_who_and_why(admin_client):
    record = parcel(Telegram, code="t1", broken=False)
    page = visit(admin_client, page_of(record)).press("Resend", reason="asked again")
    assert "admin : asked again" in page
    assert record.workflow.history.get(actor__username="admin").transition == "resend"
