import contextlib
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import connection, transaction

from tests.apps.core import script
from tests.apps.depot.helpers import failed_hampers, hampers, states_of
from tests.apps.depot.models import Hamper
from tests.support.runs import fresh
from workflows import signals
from workflows.models import Failure
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db(transaction=True)
ALL = (signals.state_changed, signals.attempt_failed, signals.failure_opened)


def from_another_connection(read):
    def run():
        with contextlib.closing(connection):
            return read()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_what_a_signal_announces_is_already_visible_to_other_connections(connect):
    seen = []

    def moved(record, target, **event):
        seen.append((target, from_another_connection(lambda: fresh(record).state)))

    def attempt(record, attempt, will_retry, **event):
        errors = record.workflow.history.exclude(error="")
        seen.append((attempt, will_retry, from_another_connection(errors.count)))

    def opened(failure, **event):
        seen.append((failure.step, from_another_connection(Failure.objects.count)))

    for signal, receiver in zip(ALL, (moved, attempt, opened), strict=True):
        connect(signal, receiver)
    script.plan("book_courier", TimeoutError(), TimeoutError())
    Hamper.objects.create()
    advance(60)
    assert seen == [
        ("weigh", "weigh"),
        ("book_courier", "book_courier"),
        (1, True, 1),
        (2, False, 2),
        ("failed", "failed"),
        ("book_courier", 1),
    ]


def test_a_move_is_announced_only_when_the_callers_transaction_commits(connect):
    kept, undone = hampers(2, state="on_shelf")
    seen = []
    connect(signals.state_changed, lambda record, **event: seen.append(record.pk))
    with transaction.atomic():
        kept.collect()
        with contextlib.suppress(KeyError), transaction.atomic():
            undone.collect()
            raise KeyError
        assert seen == []
    assert seen == [kept.pk]


def raises(**event):
    raise RuntimeError("the receiver is broken")


def breaks_a_query(**event):
    with connection.cursor() as cursor:
        cursor.execute("SELECT nothing FROM nowhere")


def exits(**event):
    sys.exit(1)


@pytest.mark.parametrize("broken", [raises, breaks_a_query, exits, partial(raises, extra=1)])
def test_a_receiver_that_raises_changes_nothing_for_the_record(broken, connect, caplog):
    for signal in ALL:
        connect(signal, broken)
    [failed] = failed_hampers(1)
    assert failed.workflow.error.message == "the scale is off"
    failed.retry()
    drain()
    failed.collect()
    assert (states_of([failed]), len(script.calls["book_courier"])) == (["collected"], 1)
    assert any(record.exc_info and record.levelno == logging.ERROR for record in caplog.records)


def test_a_receiver_that_raises_does_not_silence_the_next(connect):
    seen = []
    connect(signals.state_changed, raises)
    connect(signals.state_changed, lambda target, **event: seen.append(target))
    hampers(2)
    assert seen == ["weigh", "weigh"]
