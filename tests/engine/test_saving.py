import pytest
from django.core import serializers
from django.db import DatabaseError, connection
from django.db.models import F
from django.db.models.signals import post_save
from django.forms import modelform_factory
from django_fsm import TransitionNotAllowed

from tests.apps.core.models import Purchase
from tests.support.runs import fresh, path, rolled_back
from workflows import StaleRecord, WorkflowError
from workflows.models import History, Job
from workflows.testing import drain

pytestmark = pytest.mark.django_db


def test_a_stale_copy_saves_its_edits_and_rewinds_nothing():
    purchase = Purchase.objects.create(extra={"tags": [1]})
    drain()
    purchase.note = "gift"
    purchase.extra["tags"][0] = True
    purchase.save()
    stored = fresh(purchase)
    assert (stored.state, stored.charge_id, stored.note) == ("paid", "ch_1", "gift")
    assert stored.extra["tags"][0] is True


def test_a_stale_copy_whose_state_was_changed_is_refused():
    purchase = Purchase.objects.create(total=5000)
    drain()
    purchase.refresh_from_db()
    other = fresh(purchase)
    other.approve()
    other.hold()
    purchase.wave_through()
    with pytest.raises(StaleRecord):
        purchase.save()
    assert fresh(purchase).state == "approval"


def test_saving_a_copy_of_a_deleted_record_does_not_start_it_again():
    purchase = Purchase.objects.create()
    Purchase.objects.all().delete()
    with pytest.raises(StaleRecord, match="deleted"):
        purchase.save()
    assert not Job.objects.exists()


def test_an_edit_is_saved_again_after_its_transaction_rolled_back():
    purchase = Purchase.objects.create()
    purchase.count = 5
    with rolled_back():
        purchase.save()
    purchase.save()
    assert fresh(purchase).count == 5


def test_an_edit_that_was_saved_is_not_saved_again():
    purchase = Purchase.objects.create()
    purchase.charge_id = "mine"
    purchase.save()
    drain()
    purchase.save()
    assert fresh(purchase).charge_id == "ch_1"


def test_update_fields_writes_an_unedited_field_unless_the_run_has_moved():
    purchase = Purchase.objects.create()
    Purchase.objects.update(charge_id="other")
    purchase.save(update_fields=["charge_id"])
    assert fresh(purchase).charge_id == ""
    drain()
    purchase.save(update_fields=["charge_id"])
    assert fresh(purchase).charge_id == "ch_1"


def test_deferred_copies_and_expressions_save_as_usual():
    purchase = Purchase.objects.create()
    slim = Purchase.objects.only("note").get()
    drain()
    for _ in range(2):
        slim.count = F("count") + 1
        slim.save()
    assert (fresh(purchase).count, fresh(purchase).state) == (2, "paid")


def test_a_copy_made_by_hand_leaves_the_run_alone():
    purchase = Purchase.objects.create()
    drain()
    by_hand = Purchase(pk=purchase.pk, note="again")
    by_hand.save()
    assert (by_hand.state, fresh(purchase).note, Job.objects.count()) == ("paid", "again", 0)


def test_update_and_bulk_update_refuse_the_state():
    purchase = Purchase.objects.create()
    with pytest.raises(WorkflowError, match="no job and no history"):
        Purchase.objects.update(state="paid")
    with pytest.raises(WorkflowError, match="no job and no history"):
        Purchase.objects.bulk_update([purchase], ["state"])


def test_a_run_starts_in_the_callers_transaction():
    with rolled_back():
        Purchase.objects.create()
    assert (drain(), History.objects.count()) == (0, 0)


def test_a_post_save_receiver_finds_the_run_started():
    def receiver(instance, created, **kwargs):
        if created:
            instance.abandon()

    post_save.connect(receiver, Purchase)
    purchase = Purchase.objects.create()
    post_save.disconnect(receiver, Purchase)
    assert path(purchase) == [("reserve", "initial"), ("abandoned", "manual")]


def test_should_start_holds_a_run_back_until_it_is_started():
    purchase = Purchase.objects.create(note="later", state="approval")
    purchase.save()
    assert (purchase.workflow.status, drain()) == ("unstarted", 0)
    with pytest.raises(TransitionNotAllowed, match="should_start"):
        purchase.approve()
    assert (purchase.workflow.start(), purchase.workflow.start()) == (True, False)
    assert path(purchase) == [("approval", "initial")]


def test_a_record_cannot_start_in_an_unknown_state():
    with pytest.raises(WorkflowError, match="not one of its states"):
        Purchase.objects.create(state="payed")


def test_bulk_create_starts_each_run():
    made = Purchase.objects.bulk_create(
        [Purchase(), Purchase(note="later"), Purchase(state="approval"), Purchase(state="failed")]
    )
    drain()
    statuses = [purchase.workflow.status for purchase in made]
    assert statuses == ["completed", "unstarted", "waiting", "failed"]
    assert made[2].workflow.next_run_at is not None


@pytest.mark.parametrize(
    "options",
    [
        {"ignore_conflicts": True},
        {"update_conflicts": True, "update_fields": ["count"], "unique_fields": ["id"]},
    ],
)
def test_bulk_create_with_conflicts_starts_only_the_rows_it_inserted(options):
    old = Purchase.objects.create()
    unstarted = Purchase.objects.create(note="later")
    drain()
    keys = [old.pk, unstarted.pk, unstarted.pk + 100]
    Purchase.objects.bulk_create([Purchase(pk=pk) for pk in keys], **options)
    assert list(Job.objects.values_list("record", "state")) == [(str(keys[2]), "reserve")]
    assert [p.state for p in Purchase.objects.all()] == ["paid", "reserve", "reserve"]


def test_loaddata_stores_rows_as_dumped_and_starts_nothing():
    Purchase.objects.create()
    dump = serializers.serialize("json", Purchase.objects.all())
    Purchase.objects.all().delete()
    for loaded in serializers.deserialize("json", dump):
        loaded.save()
    assert (Purchase.objects.get().state, Job.objects.count()) == ("reserve", 0)


def test_a_model_form_offers_no_state_and_starts_the_run():
    form = modelform_factory(Purchase, fields="__all__")({"total": "5", "count": "0"})
    assert not {"state", "state_version", "state_entered_at"} & form.fields.keys()
    purchase = form.save()
    purchase.full_clean()
    assert purchase.workflow.status == "running"


def test_a_missing_migration_is_named_as_the_cure():
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE workflows_job")
    with pytest.raises(DatabaseError, match=r"manage\.py migrate"):
        Purchase.objects.create()
