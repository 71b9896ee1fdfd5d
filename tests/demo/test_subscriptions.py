from project.standins.gateway import Card
from project.subscriptions.models import Renewal
from workflows.testing import advance, drain


def renew(card):
    Renewal.objects.create(card=card)
    advance(60)
    return Renewal.objects.get()


def test_a_failure_that_a_retry_cures_is_never_triaged(db):
    renewal = renew(Card.FLAKY)
    assert (renewal.state, renewal.has_access, renewal.cause) == ("renewed", True, "")


def test_a_declined_card_takes_the_access_back(books):
    renewal = renew(Card.DECLINED)
    assert (renewal.state, renewal.has_access, renewal.cause) == ("abandoned", False, "declined")
    assert books.done() == []


def test_an_outage_alerts_somebody_whose_retry_collects_the_money(books):
    renewal = renew(Card.OUTAGE)
    assert (renewal.state, renewal.has_access) == ("on_hold", True)
    assert books.mail() == [f"Outage in {renewal} to on-call@example.com"]

    renewal.retry()
    drain()
    assert (Renewal.objects.get().state, books.done()) == ("renewed", ["mail", "charge"])


def test_any_other_failure_fails_with_its_reason_and_retries_the_charge(books):
    renewal = renew(Card.CLOSED)
    assert renewal.state == "failed"
    assert "no rule for this: The merchant account is closed" in renewal.workflow.error.message

    renewal.card = Card.GOOD
    renewal.retry()
    drain()
    assert (Renewal.objects.get().state, books.done()) == ("renewed", ["charge"])
