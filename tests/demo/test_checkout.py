from datetime import timedelta

import pytest

from project.checkout.models import Payment
from project.standins import gateway
from workflows.testing import advance, drain

pytestmark = pytest.mark.urls("project.urls")


@pytest.fixture
def payment(db):
    return Payment.objects.create(amount=25)


def post(client, body):
    return client.post("/checkout/webhook/", body, content_type="text/plain")


def confirm(client, payment):
    return post(client, gateway.confirmation(payment.pk)).json()["outcome"]


def test_a_confirmation_on_time_completes_the_payment(client, payment, books):
    drain()
    assert confirm(client, payment) == "applied"
    drain()
    assert (Payment.objects.get().state, books.done()) == ("paid", ["charge", "mail"])


def test_a_confirmation_that_overtakes_the_charge_is_kept_for_it(client, payment):
    assert confirm(client, payment) == "kept"
    drain()
    payment.refresh_from_db()
    assert (payment.state, payment.receipt) == ("paid", f"receipt_{payment.pk:06}")


@pytest.mark.parametrize("early", [True, False])
def test_a_repeated_confirmation_sends_one_receipt(client, payment, books, early):
    if not early:
        drain()
    confirm(client, payment)
    assert confirm(client, payment) == "duplicate"
    drain()
    assert confirm(client, payment) == "duplicate"
    assert (Payment.objects.get().state, len(books.keys("mail"))) == ("paid", 1)


def test_a_late_confirmation_moves_nothing_but_shows_in_the_history(client, payment, books):
    advance(timedelta(minutes=31))
    assert confirm(client, payment) == "ignored"
    drain()
    assert (Payment.objects.get().state, books.mail()) == ("expired", [])
    assert payment.workflow.history.last().triggered_by == "ignored"


def test_a_charge_that_no_route_expects_is_in_the_inbox(books):
    Payment.objects.create(amount=480, card=gateway.Card.HELD)
    drain()
    assert (Payment.objects.failed().get().state, books.done()) == ("refused", ["charge"])


def test_the_webhook_refuses_what_it_cannot_apply(client, payment):
    drain()
    assert post(client, gateway.confirmation(payment.pk) + "x").status_code == 400
    assert post(client, b"\xff").status_code == 400
    assert post(client, gateway.confirmation(payment.pk + 1)).status_code == 404
    assert Payment.objects.get().state == "unconfirmed"
