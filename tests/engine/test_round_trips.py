"""Pins what a worker with a direct connection sends, which Django's query log cannot see."""

from unittest import mock

import pytest
from django.db import connections

from tests.apps.core.models import Purchase, Relay, Stubborn
from tests.apps.core.script import plan
from tests.apps.variety.models import TextCrate
from tests.projects.test_kinds_of_model import KINDS
from tests.support.runs import fresh
from workflows import signals
from workflows.engine.executor import Executor
from workflows.engine.picker import Picker
from workflows.store.pipeline import Pipeline
from workflows.store.session import session_of
from workflows.testing import _Drain

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def run_steps(monkeypatch):
    """Runs the due steps as a worker does, and returns the number of round trips."""
    for signal in (signals.state_changed, signals.attempt_failed):
        monkeypatch.setattr(signal, "receivers", signal.receivers[:1])
    monkeypatch.setattr("workflows.store.transaction.Transaction.hint", lambda *args: None)
    picker, host = Picker("default", 1, lambda task: not task.connector), _Drain(None, False, None)
    monkeypatch.setattr(picker, "refresh", lambda: None)
    host.picker_after = lambda *args, **kwargs: picker
    connection = connections["default"]
    assert session_of(connection).tune()

    def run():
        picker.survey()
        executor, link = Executor("default", host), connection.connection
        with (
            mock.patch.object(Pipeline, "send", autospec=True, side_effect=Pipeline.send) as sends,
            mock.patch.object(link, "rollback", wraps=link.rollback) as rollbacks,
        ):
            job = picker.claim(executor.chain.claim)
            while job:
                job = executor.execute(job)
        assert link.info.transaction_status.name == "IDLE"
        return sends.call_count + rollbacks.call_count

    yield run
    connection.close()


# The first claim, and the undoing of the last opening, which found no job.
ENDS = 2


def test_a_backlog_takes_one_round_trip_a_step(run_steps):
    relays = Relay.objects.bulk_create(Relay() for _ in range(5))
    assert run_steps() == 2 * len(relays) + ENDS
    assert {relay.workflow.status for relay in relays} == {"completed"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_claim_opens_its_job_whatever_the_key(run_steps, kind):
    model, key = KINDS[kind]
    crate = model.objects.create(**key())
    # A multi-table child is saved table by table, so its UPDATE does not wait for the commit.
    assert run_steps() == 1 + kind.startswith("child") + ENDS
    assert fresh(crate).trail == "pack "


def test_a_key_that_is_too_long_for_its_field_is_not_taken_for_a_shorter_one(run_steps):
    crate = TextCrate.objects.create(pk="a" * 40)
    crate.workflow.jobs.update(record="a" * 41)
    run_steps()
    assert fresh(crate).trail == ""


def test_a_job_whose_key_is_unreadable_spoils_neither_the_commit_before_it_nor_the_next(run_steps):
    before, damaged, after = (Relay.objects.create() for _ in range(3))
    damaged.workflow.jobs.update(record="not a key")
    run_steps()
    run_steps()
    assert [fresh(relay).state for relay in (before, damaged, after)] == ["done", "first", "done"]


def test_a_failed_attempt_takes_two_and_leaves_none_of_its_writes(run_steps):
    def write_and_fail(record):
        Purchase.objects.update(count=9)
        raise ValueError

    purchase = Purchase.objects.create(state="approval")
    plan("insist", write_and_fail)
    stubborn = Stubborn.objects.create()
    assert run_steps() == 2 + ENDS
    assert (stubborn.workflow.status, fresh(purchase).count) == ("retrying", purchase.count)
