import pytest
from django.contrib.admin import site

from tests.admin.pages import visit
from tests.admin.stories import EVERYTHING, INBOX, PARCELS, misaddressed, page_of, parcel, states
from tests.apps.console.admin import ParcelAdmin
from tests.apps.console.models import Crate, Letter, Parcel, UrgentParcel
from workflows.models import Failure, Pause

pytestmark = pytest.mark.django_db
OVERVIEW = INBOX + "overview/console.parcel/"


def test_staff_who_may_view_no_workflow_get_no_console(sign_in, client):
    nobody = sign_in("nobody")
    assert "Failures" not in visit(nobody, "/admin/")
    for url in (INBOX, INBOX + "bulk/?action=export", INBOX + "batches/", OVERVIEW):
        assert (nobody.get(url).status_code, client.get(url).status_code) == (403, 302)


def test_a_viewer_sees_but_cannot_act(sign_in):
    record, vic = parcel(postcode="1"), sign_in("vic", "view_parcel")
    assert visit(vic, INBOX).buttons == {"Search", "Export CSV"}
    assert visit(vic, page_of(record)).buttons == set()
    assert "Pause" not in visit(vic, OVERVIEW).buttons
    sent = {"_version": record.state_version, "reason": "x", "action": "retry", "_retry": "1"}
    for url in (
        f"{PARCELS}{record.pk}/workflow/retry-{record.workflow.failure.pk}/act/",
        f"{PARCELS}{record.pk}/workflow/abandon/act/",
        page_of(record),
        INBOX + "bulk/",
        OVERVIEW + "book/pause/",
        OVERVIEW + "book/resume/",
    ):
        assert vic.post(url, sent).status_code == 403
    vic.post(PARCELS, {"action": "workflow_retry", "_selected_action": record.pk})
    assert states() == ["failed"] and not Pause.objects.exists()


def test_save_and_retry_saves_nothing_without_the_permission_to_retry(sign_in):
    record, ed = parcel(postcode="1"), sign_in("ed", "change_parcel")
    assert visit(ed, page_of(record)).send("Save", postcode="E2", _retry="1").status_code == 403
    assert Parcel.objects.get().postcode == "1"


def test_a_user_learns_only_of_the_rows_that_the_admin_gives_them(sign_in, ann):
    sam = sign_in("south-sam", *EVERYTHING, "view_letter")
    own, others = parcel(postcode="111", depot="south"), misaddressed(3)
    parcel(Letter)
    batch = visit(ann, INBOX).press("Retry").press("Retry 4", spread="3600")

    inbox = visit(sam, "/admin/").follow("Failures (2)")
    assert sorted(group.count for group in inbox.context["rows"]) == [1, 1]
    assert "postcode: 111" in inbox and "Retry 4" not in inbox
    assert len(inbox.send("Export CSV").getvalue().splitlines()) == 3
    overview = visit(sam, OVERVIEW)
    assert "Failures: 1" in overview and "failed 1" in overview
    assert sam.get(batch.url).status_code == 404
    assert "exist" in visit(sam, page_of(others[0]))
    sam.post(f"{PARCELS}{others[0].pk}/workflow/abandon/act/", {"_version": 2, "reason": "x"})

    foreign = f"{others[0].workflow.failure.pk} default"
    assert "Nothing was done" in inbox.press("Abandon", failure=foreign)
    question = inbox.press("Abandon")
    assert "1 other failure is left out" in question
    question.press("Abandon the record", reason="x")
    assert list(Parcel.objects.filter(state="abandoned")) == [own]


def test_a_childs_row_is_seen_through_its_parent_but_needs_its_own_permission(ann):
    crate = parcel(Crate, postcode="1")
    assert "Retry" not in visit(ann, INBOX).buttons
    page = visit(ann, INBOX + "?view=records").follow(str(crate))
    assert "No such postcode" in page and "Retry" not in page.buttons


def test_a_superuser_is_told_of_failures_that_no_admin_shows(admin_client, ann):
    misaddressed(1)
    Failure.objects.update(model="removed.model")
    assert "Failures of removed.model are not shown" in visit(admin_client, INBOX)
    assert "removed.model" not in visit(ann, INBOX)


@pytest.fixture
def only_the_north(monkeypatch):
    monkeypatch.setattr(
        ParcelAdmin, "get_queryset", lambda *_: Parcel.objects.filter(depot="north")
    )


def test_a_superuser_is_told_of_failures_whose_rows_the_admin_hides(admin_client, ann, monkeypatch):
    for model in (Parcel, UrgentParcel):
        shown = model.objects.filter(depot="north")
        monkeypatch.setattr(site._registry[model], "get_queryset", lambda _, rows=shown: rows.all())
    misaddressed(1)
    assert "are not shown" not in visit(admin_client, INBOX)
    misaddressed(1, depot="closed")
    assert "Failures of console.parcel are not shown" in visit(admin_client, INBOX)
    assert "are not shown" not in visit(ann, INBOX)


def test_a_user_who_sees_some_rows_cannot_pause_or_resume_them_all(sign_in, ann):
    sam = sign_in("south-sam", *EVERYTHING)
    assert "Pause" not in visit(sam, OVERVIEW).buttons
    assert sam.post(OVERVIEW + "book/pause/", {"reason": "x"}).status_code == 403
    ann.post(OVERVIEW + "book/pause/", {"reason": "outage"})
    assert sam.post(OVERVIEW + "book/resume/").status_code == 403
    assert Pause.objects.get().actor_name == "ann"


def test_a_superuser_can_pause_though_the_admin_hides_rows(admin_client, only_the_north):
    admin_client.post(OVERVIEW + "book/pause/", {"reason": "outage"})
    assert Pause.objects.exists()


def test_rows_that_the_default_manager_hides_keep_nobody_from_pausing(ann, monkeypatch):
    live = Parcel.objects.exclude(note="deleted")
    monkeypatch.setattr(Parcel._default_manager, "get_queryset", live.all)
    ann.post(OVERVIEW + "book/pause/", {"reason": "outage"})
    assert Pause.objects.exists()
