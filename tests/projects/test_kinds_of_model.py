import uuid
from datetime import date, timedelta

import django_fsm
import pytest
from django.contrib.auth.models import Permission, User
from django.core import serializers
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.utils import timezone

from tests.apps.variety import models
from tests.apps.variety.models import Article, ColdCrate, Crate, CrateView, HiddenCrate
from tests.support.runs import fresh, path
from workflows import StaleRecord, WorkflowError
from workflows.models import Execution, Failure, History, Job
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db

KINDS = {
    "integer": (Crate, dict),
    "integer as text": (Crate, lambda: {"pk": "007"}),
    "uuid": (models.UuidCrate, dict),
    "uuid as text": (models.UuidCrate, lambda: {"pk": str(uuid.uuid4()).upper()}),
    "text": (models.TextCrate, lambda: {"pk": "é/ '%s\"{x}\\"}),
    "digits as text": (models.TextCrate, lambda: {"pk": "007"}),
    "date": (models.DayCrate, lambda: {"pk": date(2030, 1, 2)}),
    "one to one": (models.DockCrate, lambda: {"dock": models.Dock.objects.create()}),
    "proxy": (CrateView, dict),
    "child of a workflow": (models.ColdUuidCrate, dict),
    "child of a plain model": (models.DockWithRun, dict),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_fails_is_retried_waits_and_is_deleted_whatever_its_key(kind):
    model, key = KINDS[kind]
    crate = model.objects.create(broken=True, **key())
    assert crate.workflow.status == "running"
    drain()
    assert list(model.objects.failed(step="send")) == [fresh(crate)]
    assert model.objects.with_status().get().workflow_status == "failed"

    model.objects.update(broken=False)
    assert model.objects.failed().retry().done == 1
    assert crate.workflow.send("sign") == "kept"
    drain()
    assert (fresh(crate).trail, crate.workflow.status) == ("pack send sign ", "completed")

    fresh(crate).delete()
    assert not any(table.objects.exists() for table in (Job, Failure, History, Execution))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.startswith("child")])
def test_bulk_create_starts_a_run_whose_deadline_can_be_moved_whatever_its_key(kind):
    model, key = KINDS[kind]
    model.objects.bulk_create([model(**key())])
    drain()
    model.objects.update(due=timezone.now() + timedelta(hours=1))
    advance(3601)
    assert path(model.objects.get())[-1] == ("lost", "timeout")


def test_a_record_of_one_model_is_not_taken_for_anothers_with_the_same_key():
    Crate.objects.create(pk=7, broken=True)
    models.TextCrate.objects.create(pk="7")
    models.TextCrate.objects.create(pk="not a number", broken=True)
    drain()
    assert [crate.pk for crate in Crate.objects.failed()] == [7]
    assert [crate.pk for crate in models.TextCrate.objects.failed()] == ["not a number"]


def test_a_proxy_and_its_model_share_one_run():
    crate = Crate.objects.create()
    drain()
    view = CrateView.objects.get()
    view.sign()
    assert (view.state, fresh(crate).trail) == ("delivered", "pack send sign ")
    assert path(view) == path(crate)
    CrateView.objects.all().delete()
    assert not History.objects.exists()


def test_a_proxy_has_permissions_of_its_own():
    user = User.objects.create()
    user.user_permissions.add(Permission.objects.get(codename="abandon_crateview"))
    crate = Crate.objects.create()
    with pytest.raises(PermissionDenied):
        crate.abandon(by=user)
    CrateView.objects.get().abandon(by=user)
    assert fresh(crate).state == "abandoned"


def test_a_childs_overrides_and_own_steps_run_and_its_parent_is_unchanged():
    cold, plain = ColdCrate.objects.create(), Crate.objects.create()
    drain()
    cold.sign()
    plain.sign()
    assert (fresh(cold).trail, fresh(cold).degrees) == ("pack ice send sign thaw ", 4)
    assert fresh(plain).trail == "pack send sign "


def test_a_call_on_a_parent_class_copy_runs_the_childs_code():
    cold = ColdCrate.objects.create(broken=True)
    drain()
    parent = Crate.objects.failed().get()
    assert (type(parent), parent.workflow.status) == (Crate, "failed")
    parent.broken = False
    parent.retry()
    drain()
    parent.sign()
    assert (parent.state, parent.trail) == ("delivered", "pack ice send sign thaw ")
    assert path(parent) == path(cold)
    parent.delete()
    assert not History.objects.exists()


def test_a_parent_class_copy_can_abandon_a_record_in_a_state_that_only_the_child_has():
    cold = ColdCrate.objects.create()
    drain(until="chill")
    assert Crate.objects.with_status().get().workflow_status == "running"
    assert Crate.objects.all().abandon().done == 1
    drain()
    assert (fresh(cold).state, fresh(cold).trail) == ("abandoned", "pack ice unpack ")


def test_a_stale_copy_of_a_child_does_not_rewind_either_table():
    cold = ColdCrate.objects.create()
    drain()
    cold.broken = True
    cold.save()
    stored = fresh(cold)
    assert (stored.state, stored.degrees, stored.broken) == ("transit", 4, True)


def test_a_started_record_can_neither_gain_nor_lose_a_child_table():
    crate, cold = Crate.objects.create(), ColdCrate.objects.create()
    with pytest.raises(WorkflowError, match="cannot become"), transaction.atomic():
        ColdCrate(crate_ptr=crate).save()
    with pytest.raises(WorkflowError, match="keep_parents"):
        cold.delete(keep_parents=True)
    drain()
    assert (fresh(crate).trail, fresh(cold).trail) == ("pack send ", "pack ice send ")


def test_a_stored_row_of_a_plain_parent_can_gain_and_lose_a_run():
    dock = models.Dock.objects.create()
    child = models.DockWithRun(id=dock.pk)
    child._state.adding = False  # Or Django inserts the parent again, as its key has a default.
    child.save()
    drain()
    assert fresh(child).state == "transit"
    child.delete(keep_parents=True)
    assert (fresh(dock), Job.objects.count()) == (dock, 0)


def test_a_plain_method_overrides_a_step_a_connector_or_a_compensation():
    gift = models.GiftCrate.objects.create()
    drain()
    gift.abandon()
    drain()
    assert fresh(gift).trail == "pack ribbon send card unpack untie "


def test_the_engine_reaches_records_that_the_default_manager_hides():
    crate = HiddenCrate.objects.create(broken=True)
    drain()
    assert not HiddenCrate.objects.failed().exists()
    assert HiddenCrate.everything.broken().failed().abandon().done == 1
    drain()
    assert (crate.workflow.status, fresh(crate).trail) == ("abandoned", "pack unpack ")


def test_a_hand_written_transition_on_an_own_state_field_moves_the_run():
    article = Article.objects.create()
    article.submit()
    article.save()
    drain()
    stored = fresh(article)
    assert (stored.status, stored.state, stored.url) == ("live", "CA", f"/{article.pk}")
    assert [entry.transition for entry in stored.workflow.history] == ["start", "submit", "publish"]
    offered = {one.name for one in stored.get_available_status_transitions()}
    assert offered == {"withdraw"}
    stored.withdraw()
    assert django_fsm.can_proceed(stored.submit)


def test_an_own_state_field_is_guarded_and_a_field_called_state_is_not():
    article = Article.objects.create(url="taken")
    stale = fresh(article)
    article.submit()
    article.save()
    drain()
    stale.submit()
    with pytest.raises(StaleRecord):
        stale.save()
    with pytest.raises(WorkflowError, match="status"):
        Article.objects.update(status="live")
    assert Article.objects.update(state="NY", url="") == 1
    article.retry()
    drain()
    assert (fresh(article).status, fresh(article).state) == ("live", "NY")


def test_a_protected_state_field_survives_deferred_loading_and_serialising():
    article = Article.objects.create()
    deferred = Article.objects.only("url").get()
    assert (deferred.status, deferred.workflow.status) == ("draft", "waiting")
    (loaded,) = serializers.deserialize("json", serializers.serialize("json", [article]))
    assert (loaded.object.status, loaded.object.state_version) == ("draft", 1)


def test_a_record_with_a_protected_state_field_can_be_refreshed():
    article = Article.objects.create()
    article.submit()
    article.save()
    drain()
    article.refresh_from_db()
    assert article.status == "live"
    with pytest.raises(AttributeError, match="not allowed"):
        article.status = "draft"
