import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from tests.admin.stories import misaddressed, parcel, staff, states
from tests.apps.console.models import Crate, Letter, Parcel, Telegram
from tests.support.waiting import wait_until
from workflows.models import BatchPart, Failure, History, Job
from workflows.operations import batches, parts
from workflows.operations.applying import RESOLVED, Instruction, apply
from workflows.operations.selection import Selection
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def everything(**filters):
    return parts.of_failures(Selection(**filters).everywhere())


def test_a_selection_filters_as_people_type():
    wrong, refused = parcel(postcode="99"), parcel(trouble="refuse")
    crate, letter = parcel(Crate, postcode="7"), parcel(Letter)
    Failure.objects.filter(step="book").update(opened_at=timezone.now() - timedelta(days=2))
    yesterday = timezone.now() - timedelta(days=1)

    def found(**filters):
        return {one.pk for one in Selection(**filters).failures("default")}

    def of(*records):
        return {record.workflow.failure.pk for record in records}

    assert found(workflow=" Console.Parcel ") == of(wrong, refused, crate)
    assert found(step="BOOK") == found(opened_before=yesterday) == of(refused)
    assert found(exception="valueerror") == found(search="SUCH post") == of(wrong, crate)
    assert found(fingerprint=wrong.workflow.failure.fingerprint) == of(wrong, crate)
    assert found(search=f"#{refused.pk}") == of(refused)
    assert found(search=letter.pk.hex.upper()) == of(letter)
    assert found(outcome_unknown=True) == set()


def test_applying_here_reaches_every_kind_of_key_and_reports_progress():
    misaddressed(120)
    parcel(Crate, postcode="7"), parcel(Letter), parcel(Telegram, code="a/b c")
    sizes = []

    tally = apply(Instruction("abandon", reason="hopeless"), everything(), sizes.append)

    assert (tally.done, tally.skipped, sum(sizes), max(sizes)) == (123, 0, 123, parts.SIZE)
    assert {*states(), *states(Letter), *states(Telegram)} == {"abandoned"}
    assert History.objects.filter(reason="hopeless").count() == 123


@pytest.mark.parametrize("action", ["retry", "abandon"])
def test_a_batch_skips_with_reasons_and_spares_failures_that_came_since(action):
    again, deleted, unsavable, *_rest = misaddressed(6)
    batch = batches.start(Instruction(action), everything())
    Job.objects.update(worker=1)
    again.retry()
    drain()
    Job.objects.update(worker=None)
    deleted.delete()
    Parcel.objects.filter(pk=unsavable.pk).update(note="unsavable")
    Parcel.objects.update(postcode="N1")
    drain()

    progress = batches.progress(batch)
    assert (progress.running, progress.total, progress.tally.done) == (False, 6, 3)
    assert progress.tally.reasons == {
        RESOLVED: 1,
        "The record has been deleted.": 1,
        "It raised builtins.RuntimeError, which is in the log.": 1,
    }
    assert progress.tally.examples[RESOLVED] == [["console.parcel", str(again.pk)]]
    assert {one.pk for one in Parcel.objects.failed()} == {again.pk, unsavable.pk}
    assert not BatchPart.objects.exists()


def test_a_spread_batch_keeps_its_pace_and_can_be_stopped():
    misaddressed(10)
    Parcel.objects.update(postcode="N1")
    batch = batches.start(Instruction("retry"), everything(), spread=timedelta(minutes=10))

    advance(270)
    assert batches.progress(batch).tally.done == 5
    assert batches.stop(batch, by=staff("ann"))
    advance(600)

    progress = batches.progress(batch)
    assert (progress.running, progress.left, progress.stopped.stopped_by) == (False, 5, "ann")
    assert Failure.objects.count() == 5
    assert not BatchPart.objects.exists() and not Job.objects.filter(kind="chore").exists()
    assert not batches.stop(batch)


def test_a_spread_batch_makes_up_no_lost_time_after_an_outage():
    misaddressed(10)
    batch = batches.start(Instruction("retry"), everything(), spread=600)
    Job.objects.update(due=0)
    drain()
    assert batches.progress(batch).handled == 1


@pytest.mark.parametrize("change", ["withdrawn", "deleted"])
def test_a_batch_acts_with_the_permissions_that_its_operator_has_by_then(change):
    misaddressed(2)
    ann = staff("ann", "retry_parcel")
    batch = batches.start(Instruction("retry", ann), everything())
    ann.user_permissions.clear() if change == "withdrawn" else ann.delete()
    drain()
    assert batches.progress(batch).tally.reasons == {"No permission.": 2}


def test_a_batch_of_records_runs_a_transition_on_those_that_have_not_moved():
    moved, _plain, crate = parcel(), parcel(), parcel(Crate)
    order = Instruction("insure", options={"argument-amount": ["2.50"]})
    batch = batches.start(order, parts.of_records(Parcel.objects.all()))
    moved.release()
    drain()
    assert batches.progress(batch).tally.reasons == {"The record had moved on.": 1}
    assert Parcel.objects.filter(note="Decimal('2.50') False").count() == 2
    assert crate.workflow.history.last().transition == "insure"


def test_a_fresh_key_is_refused_in_bulk():
    with pytest.raises(ValueError, match="one record only"):
        Instruction("retry", options={"fresh": True})


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_locked_record_waits_without_holding_up_the_others():
    first, *_others = misaddressed(3)
    batch = batches.start(Instruction("abandon"), everything())
    held, finished = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            Parcel.objects.select_for_update().get(pk=first.pk)
            held.set()
            finished.wait(60)
        connection.close()

    holder = threading.Thread(target=hold)
    holder.start()
    held.wait(60)
    drain()
    meanwhile = batches.progress(batch)
    finished.set()
    holder.join()
    advance(1)
    assert (meanwhile.handled, meanwhile.running) == (2, True)
    assert batches.progress(batch).tally.done == 3


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_a_batch_survives_the_death_of_its_cluster(cluster):
    misaddressed(60)
    batch = batches.start(Instruction("abandon"), everything(), spread=3)
    running = cluster(workflows={"LEASE": 2})
    wait_until(lambda: batches.progress(batch).handled)
    running.kill()
    assert batches.progress(batch).running
    running.start()
    wait_until(lambda: not batches.progress(batch).running, 90)
    assert batches.progress(batch).tally.done == 60
    assert History.objects.filter(transition="abandon").count() == 60
