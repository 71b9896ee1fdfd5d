"""A project's own process, beside a running cluster, under the settings that a test gives."""

import threading
import uuid
from datetime import timedelta

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission
from django.db import connections, transaction
from django.utils import timezone

from tests.apps.variety.models import ColdCrate, TextCrate, UuidCrate
from tests.support.waiting import wait_until
from workflows.models import Failure, History, Job


def operator():
    users = get_user_model()
    user = users.objects.create(**{users.USERNAME_FIELD: f"{uuid.uuid4().hex[:8]}@example.com"})
    wanted = ["retry_textcrate", "change_uuidcrate", "abandon_coldcrate"]
    user.user_permissions.set(Permission.objects.filter(codename__in=wanted))
    return user


def reaches(record, state):
    rows = type(record).objects.using(record._state.db).filter(pk=record.pk)
    try:
        return wait_until(lambda: rows.filter(state=state).first())
    except AssertionError:
        history = list(record.workflow.history.values_list("to_state", "error"))
        raise AssertionError(f"{record!r} is not in {state!r}: {history}") from None


def travel(db="default"):
    user, soon = operator(), timezone.now() + timedelta(seconds=1)
    crates = UuidCrate.objects.using(db)
    with transaction.atomic(db):
        signed, late = crates.create(), crates.create(due=soon)
        broken = TextCrate.objects.using(db).create(pk="a/1", broken=True)
        cold = ColdCrate.objects.using(db).create()
    crowd = crates.bulk_create(UuidCrate() for _ in range(30))

    reaches(signed, "transit")
    signed.sign(by=user)
    assert (signed.trail, signed.workflow.status) == ("pack send sign ", "completed")
    last = signed.workflow.history.last()
    assert (last.actor, last.actor_name) == (user, user.get_username())
    assert timedelta(0) <= timezone.now() - last.occurred_at < timedelta(minutes=5)

    reaches(broken, "failed")
    assert broken.workflow.error.message == "no carrier"
    assert TextCrate.objects.using(db).update(broken=False) == 1
    assert TextCrate.objects.using(db).failed().retry(by=user).done == 1
    assert reaches(broken, "transit").trail == "pack send "
    broken.due = timezone.now() + timedelta(days=1)
    broken.save()
    assert abs(broken.workflow.next_run_at - broken.due) < timedelta(seconds=1)

    reaches(cold, "transit").abandon(by=user)
    wait_until(lambda: ColdCrate.objects.using(db).get().trail == "pack ice send unpack ")
    assert reaches(late, "lost").state_entered_at >= soon

    for crate in crowd:
        crate.workflow.send("sign")
    assert {reaches(crate, "delivered").trail for crate in crowd} == {"pack send sign "}
    broken.delete()
    assert not Failure.objects.using(db).exists()
    wait_until(lambda: not Job.objects.using(db).exclude(kind="chore").exists())
    setbacks = History.objects.using(db).exclude(error="").values_list("transition", "error")
    assert not setbacks, list(setbacks)
    race(reaches(crates.create(), "transit"))


def race(crate):
    """Two requests sign at once. One wins, and the other is refused in the ordinary way."""
    start, outcomes = threading.Barrier(2), []

    def sign(copy):
        start.wait()
        try:
            copy.sign()
            outcomes.append("signed")
        except Exception as error:
            outcomes.append(type(error).__name__)
        connections.close_all()

    rows = UuidCrate.objects.using(crate._state.db).filter(pk=crate.pk)
    threads = [threading.Thread(target=sign, args=[rows.get()]) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["InvalidTransition", "signed"], outcomes


def routed():
    """With no `using()` anywhere, and a replica that knows nothing."""
    crate = UuidCrate.objects.create(broken=True)
    wait_until(lambda: crate.workflow.status == "failed")
    assert not UuidCrate.objects.exists()
    # As if the replica had caught up for a moment, and this copy had been read from it.
    crate._state.db = "replica"
    crate.broken = False
    crate.save()
    assert UuidCrate.objects.failed().retry().done == 1
    wait_until(lambda: crate.workflow.history.last().to_state == "transit")
    assert UuidCrate.objects.filter(pk=crate.pk).update(due=timezone.now() + timedelta(1)) == 1
    assert crate.workflow.next_run_at > timezone.now()
    crate.sign()
    assert (crate.trail, crate.workflow.status) == ("pack send sign ", "completed")
