from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.auth.models import Permission
from django.core.exceptions import PermissionDenied

from project.shop.models import Order, Product
from project.standins.gateway import Card
from project.standins.models import LedgerEntry
from workflows.testing import advance, drain

pytestmark = pytest.mark.urls("project.urls")


@pytest.fixture
def product(db):
    return Product.objects.create(name="Grinder", price=200, stock=10)


@pytest.fixture
def place(product):
    def place(**fields):
        order = Order.objects.create(product=product, **fields)
        advance(10)
        order.refresh_from_db()
        return order

    return place


def stock():
    return Product.objects.get().stock


def test_a_small_order_is_reserved_charged_and_shipped(place, books):
    order = place(quantity=2)
    assert [entry.to_state for entry in order.workflow.history] == [
        "reserve",
        "charge",
        "ship",
        "shipped",
    ]
    assert LedgerEntry.objects.get(reference=order.charge_id).amount == Decimal(400)
    assert (books.done(), stock()) == (["charge", "parcel"], 8)


def test_a_large_order_waits_for_someone_who_may_approve(place, books, django_user_model):
    order = place(quantity=6)
    assert (order.state, books.done()) == ("approval", [])
    with pytest.raises(PermissionDenied):
        order.approve(by=django_user_model.objects.create_user("clerk"))

    manager = django_user_model.objects.create_user("manager")
    manager.user_permissions.add(
        Permission.objects.get(content_type__app_label="shop", codename="approve_order")
    )
    order.approve(by=manager)
    drain()
    assert Order.objects.get().state == "shipped"


def test_an_order_that_nobody_approves_gives_its_stock_back(place):
    place(quantity=6)
    assert stock() == 4
    advance(timedelta(days=3))
    assert (Order.objects.get().state, stock()) == ("abandoned", 10)


def test_an_order_for_more_than_the_stock_is_not_charged(place, books):
    assert place(quantity=11).state == "sold_out"
    assert (books.done(), stock()) == ([], 10)


def test_a_flaky_gateway_is_called_three_times_under_one_key(place, books):
    assert place(card=Card.FLAKY).state == "shipped"
    keys = books.keys("charge")
    assert (len(keys), len(set(keys))) == (3, 1)


def test_a_throttled_charge_waits_as_long_as_the_gateway_asks(place):
    assert place(card=Card.THROTTLED).workflow.status == "retrying"
    advance(120)
    assert Order.objects.get().state == "shipped"


@pytest.mark.parametrize("card", [Card.OUTAGE, Card.TIMEOUT])
def test_a_retry_finishes_an_order_in_review_and_charges_once(place, books, card):
    order = place(card=card)
    assert order.state == "needs_review"
    order.retry()
    drain()
    assert (Order.objects.get().state, books.done()) == ("shipped", ["charge", "parcel"])


def test_abandoning_refunds_a_charge_whose_answer_was_lost(place, books):
    place(card=Card.TIMEOUT).abandon()
    drain()
    assert (books.done(), stock()) == (["charge", "refund"], 10)


def test_abandoning_a_declined_order_refunds_nothing(place, books):
    place(card=Card.DECLINED).abandon()
    drain()
    assert (len(books.keys("charge")), books.done(), stock()) == (1, [], 10)


def test_a_crash_after_the_charge_does_not_charge_twice(product, books):
    Order.objects.create(product=product)
    drain(crash_after="charge")
    assert (len(books.keys("charge")), books.done()) == (2, ["charge", "parcel"])


def test_a_corrected_postcode_ships_without_a_second_charge(place, books):
    order = place(postcode="1O115")
    assert "postcode 1O115" in order.workflow.error.message
    order.postcode = "10115"
    order.retry()
    drain()
    assert (Order.objects.get().state, books.done()) == ("shipped", ["charge", "parcel"])


def test_a_return_is_refunded(place, books):
    place().accept_return(note="Too loud")
    drain()
    order = Order.objects.get()
    assert (order.state, order.return_note) == ("returned", "Too loud")
    assert books.done() == ["charge", "parcel", "refund"]


def test_the_page_of_a_placed_order_follows_it(client, product):
    form = {"product": product.pk, "quantity": 1, "card": "good", "postcode": "<b>1</b>"}
    page = client.post("/", form).url
    assert dict(client.get(page).context["stages"])["Reserve"] == "running"

    drain()
    response = client.get(page)
    assert dict(response.context["stages"]) == {
        "Reserve": "completed",
        "Approval": "skipped",
        "Charge": "completed",
        "Ship": "failed",
    }
    assert "postcode &lt;b&gt;1&lt;/b&gt; is not five digits" in response.text
    assert "<b>1</b> needs_review" in client.get("/").text


@pytest.mark.parametrize("quantity", ["0", "101", "two", ""])
def test_the_form_refuses_a_nonsense_quantity(client, product, quantity):
    form = {"product": product.pk, "quantity": quantity, "card": "good", "postcode": "10115"}
    assert list(client.post("/", form).context["form"].errors) == ["quantity"]
    assert not Order.objects.exists()
