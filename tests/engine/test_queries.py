"""Pins what the common paths ask of the database."""

import pytest
from django.db import connection, transaction

from tests.apps.core.models import Purchase, Relay, Stubborn
from tests.apps.core.script import plan
from tests.support.runs import claim
from workflows import signals
from workflows.engine.calls import Call
from workflows.engine.executor import Executor
from workflows.engine.journal import write_result
from workflows.engine.picker import Picker
from workflows.store import hints
from workflows.testing import _Drain, drain

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def queries(django_assert_num_queries, monkeypatch):
    """On PostgreSQL each is a round trip; on SQLite, a statement. BEGIN and COMMIT count."""
    monkeypatch.setattr(hints, "QUIET", 0)
    return lambda **counts: django_assert_num_queries(counts[connection.vendor])


def test_a_start(queries):
    with queries(postgresql=4, sqlite=5):
        Stubborn.objects.create()


def test_starting_many_takes_no_more_queries_than_starting_few(queries):
    for count in (2, 200):
        with queries(postgresql=5, sqlite=5):
            Stubborn.objects.bulk_create(Stubborn() for _ in range(count))


def test_a_step(queries):
    Stubborn.objects.create()
    job = claim()
    with queries(postgresql=2, sqlite=7):
        Executor("default", _Drain(None, True, None)).execute(job)


def test_a_connector(queries):
    purchase = Purchase.objects.create(state="charge")
    job, host, calls = claim(), _Drain(None, True, None), list[Call]()
    host.launch = calls.append
    with queries(postgresql=7, sqlite=20):
        Executor("default", host).execute(job)
        write_result("default", calls[0].job, calls[0].make(), given_up=False)
        Executor("default", host).execute(calls[0].job)
    assert purchase.workflow.status == "completed"


def test_a_manual_transition(queries):
    purchase = Purchase.objects.create(total=5000)
    drain()
    with queries(postgresql=4, sqlite=8):
        purchase.approve()


def test_loading_and_saving_cost_what_they_do_for_a_plain_model(queries):
    Purchase.objects.create()
    with queries(postgresql=2, sqlite=2):
        Purchase.objects.get().save()


@pytest.mark.postgres
@pytest.mark.parametrize(("hook", "round_trips"), [(False, 3), (True, 5)])
def test_a_records_next_step_opens_with_the_commit_unless_a_hook_comes_between(
    queries, monkeypatch, hook, round_trips
):
    for signal in (signals.state_changed, signals.attempt_failed):
        monkeypatch.setattr(signal, "receivers", signal.receivers[:1])
    seen = []

    def look():
        seen.append(connection.connection.info.transaction_status.name)
        Relay.objects.exists()

    if hook:
        plan("first", lambda relay: transaction.on_commit(look))
    relay = Relay.objects.create()
    job, host, picker = claim(), _Drain(None, True, None), Picker("default", 1, lambda task: True)
    monkeypatch.setattr(picker, "refresh", lambda: None)
    host.picker_after = lambda *args, **kwargs: picker
    executor = Executor("default", host)
    with queries(postgresql=round_trips):
        assert executor.execute(executor.execute(job)) is None
    assert (relay.workflow.status, seen) == ("completed", ["IDLE"] * hook)
