from django.db import transaction

from tests.apps.crashes import ledger
from tests.apps.crashes.models import Payment
from tests.crashes.watching import assert_paid_once, begun, settled
from tests.support.waiting import wait_until
from workflows.models import Job


def test_a_step_that_kills_its_worker_fails_and_the_records_beside_it_finish(start):
    plans = [{}, {}, {"reserve": ["die"]}, {}, {}]
    payments = [Payment.objects.create(plan=plan) for plan in plans]
    killer = payments.pop(2)
    start(MAX_CRASHES=2)
    failure = settled(killer).workflow.failure
    assert (failure.state, failure.exception) == ("failed", "workflows.exceptions.WorkerCrashed")
    # The first crash is not counted against it, since it may not have been alone.
    assert len(ledger.runs(killer, "reserve")) == 3
    assert not killer.booking_set.exists()
    for payment in payments:
        assert_paid_once(payment, reserves=None, charges=None)


def test_among_connectors_only_the_killer_is_blamed(start):
    bystanders = [Payment.objects.create(plan={"charge": ["wait", "sleep:0.1"]}) for _ in range(3)]
    killer = Payment.objects.create(plan={"charge": ["wait:now+die"]})
    start(MAX_CRASHES=1)
    assert len({begun(payment, "charge").pid for payment in [*bystanders, killer]}) == 1
    ledger.set_flag("now")
    for payment in bystanders:
        assert_paid_once(payment, charges=2)
    failure = settled(killer).workflow.failure
    assert (failure.exception, failure.outcome_unknown) == (
        "workflows.exceptions.WorkerCrashed",
        True,
    )

    Payment.objects.filter(pk=killer.pk).update(plan={})
    killer.retry()
    assert settled(killer).state == "paid"
    assert len({run.key for run in ledger.runs(killer, "charge")}) == 1


def test_a_suspect_is_not_blamed_for_a_call_that_it_waits_for(start):
    start(MAX_CRASHES=1)
    killer = Payment.objects.create(plan={"charge": ["wait+die", ""]})
    begun(killer, "charge")
    with transaction.atomic():
        suspect = Payment.objects.create()
        suspect.workflow.jobs.update(crashes=1)
    wait_until(Job.objects.filter(record=suspect.pk, worker__isnull=False, crashes=0).exists)
    assert not ledger.runs(suspect, "reserve")
    ledger.set_flag("go")
    assert_paid_once(suspect)
    assert_paid_once(killer, charges=2)


def test_sys_exit_is_an_ordinary_failure_and_the_worker_lives(start):
    cluster = start()
    workers = cluster.worker_pids
    for handler in ("reserve", "charge"):
        payment = Payment.objects.create(plan={handler: ["exit"]})
        assert settled(payment).workflow.error.exception == "builtins.SystemExit"
        assert len(ledger.runs(payment, handler)) == 1
    assert cluster.worker_pids == workers
