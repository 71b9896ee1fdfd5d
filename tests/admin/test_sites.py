"""Other people's sites, users, databases and settings."""

import json

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import path, reverse

from tests.admin.pages import visit
from tests.admin.stories import misaddressed, parcel, states
from tests.apps.console.models import Letter, Parcel
from tests.support.cluster import manage
from tests.support.runs import fresh
from workflows.admin import WorkflowAdmin


class EditableList(WorkflowAdmin):
    list_display = ["id", "depot", "note"]
    list_editable = ["depot", "note"]
    change_form_template = "console/own_change_form.html"


operations = admin.AdminSite(name="operations")
operations.register(Parcel, EditableList)
urlpatterns = [path("ops/", operations.urls), path("admin/", admin.site.urls)]
pytestmark = pytest.mark.urls(__name__)


def test_a_custom_site_gets_a_console_of_its_own(admin_client):
    record, _letter = parcel(postcode="1"), parcel(Letter)
    assert operations.check(None) == []
    assert reverse("operations:workflows_failure_changelist") == "/ops/workflows/failure/"
    inbox = visit(admin_client, "/ops/").follow("Failures (1)")
    page = inbox.follow("Records").follow(str(record))
    pages = [inbox, page, page.follow("Abandon"), inbox.follow("Overview"), inbox.press("Retry")]
    pages.append(visit(admin_client, "/ops/workflows/failure/overview/console.parcel/"))
    assert not any('="/admin/' in one.html for one in pages)
    assert "The project's own words" in page and "Retry: done" in page.press("Retry")


def test_an_editable_list_writes_only_what_was_edited(admin_client):
    record = parcel()
    listed = visit(admin_client, "/ops/console/parcel/")
    record.annotate("set meanwhile")
    listed.press("Save", **{"form-0-depot": "east"})
    assert (fresh(record).depot, fresh(record).note) == ("east", "set meanwhile")


def test_a_model_that_is_no_workflow_is_refused():
    with pytest.raises(TypeError, match=r"auth\.Group is not a workflow"):
        admin.AdminSite(name="wrong").register(Group, WorkflowAdmin)


def test_local_number_formats_and_naive_times_break_nothing(admin_client, settings):
    settings.USE_TZ, settings.USE_THOUSAND_SEPARATOR, settings.LANGUAGE_CODE = False, True, "de"
    misaddressed(1, id=1234567)
    Parcel.objects.update(postcode="N1")
    visit(admin_client, "/admin/workflows/failure/overview/console.parcel/")
    inbox = visit(admin_client, "/admin/workflows/failure/?view=records&age=hour")
    inbox.press("Retry", failure=inbox.context["rows"][0].value).press("Retry 1")
    assert states() == ["check_address"]


@pytest.mark.slow
@pytest.mark.sqlite
def test_a_custom_user_and_records_on_two_databases(tmp_path):
    other = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "south")}
    result = manage(
        *("shell", "-v0", "-c", "import tests.admin.elsewhere.story"),
        database_url=f"sqlite:///{tmp_path}/north",
        settings={
            "INSTALLED_APPS": [
                *(
                    f"django.contrib.{app}"
                    for app in ("auth", "contenttypes", "messages", "sessions")
                ),
                "django.contrib.admin.apps.SimpleAdminConfig",
                *("django_q", "workflows", "tests.apps.console", "tests.admin.elsewhere"),
            ],
            "AUTH_USER_MODEL": "elsewhere.Operator",
            "ROOT_URLCONF": "tests.admin.elsewhere.urls",
            "ALLOWED_HOSTS": ["testserver"],
            "DATABASES": {"south": other},
            "WORKFLOWS": {"DATABASES": ["south"]},
        },
    )
    assert json.loads(result.stdout) == {
        "one group of both": True,
        "batch": True,
        "record": True,
        "states": {"default": ["held"] * 2, "south": ["held", "held", "sent"]},
        "actors": ["ann@example.invalid"],
    }
