"""An order: reserve the stock, get approval if it is large, charge the card, ship."""

from datetime import timedelta
from decimal import Decimal

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F
from django.urls import reverse

from project.standins import carrier, gateway
from workflows import (
    End,
    Goto,
    Retry,
    RetryAfter,
    Review,
    Route,
    Timeout,
    Wait,
    connector,
    step,
    transition,
)
from workflows.models import Workflow

APPROVAL_THRESHOLD = Decimal(1000)


class Product(models.Model):
    name = models.CharField(max_length=100, unique=True)
    price = models.DecimalField(max_digits=7, decimal_places=2, validators=[MinValueValidator(0)])
    stock = models.PositiveIntegerField()

    class Meta:
        ordering = ["price"]

    def __str__(self):
        return f"{self.name} (${self.price})"


class ReturnForm(forms.Form):
    note = forms.CharField(label="What was wrong with it", max_length=200)


class Order(Workflow):
    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    quantity = models.PositiveSmallIntegerField(
        default=1, validators=[MinValueValidator(1), MaxValueValidator(100)]
    )
    card = models.CharField(max_length=20, choices=gateway.Card, default=gateway.Card.GOOD)
    postcode = models.CharField(max_length=10, default="10115")
    total = models.DecimalField(max_digits=10, decimal_places=2, null=True, editable=False)
    charge_id = models.CharField(max_length=64, blank=True, editable=False)
    tracking_number = models.CharField(max_length=64, blank=True, editable=False)
    return_note = models.CharField(max_length=200, blank=True, editable=False)
    placed_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        permissions = [("approve_order", "Can approve a large order")]

    def __str__(self):
        return f"Order {self.pk}"

    def get_absolute_url(self):
        return reverse("order", args=[self.pk])

    @step(
        next=[Route("approval", when=lambda order: order.total > APPROVAL_THRESHOLD), "charge"],
        goto=["sold_out"],
    )
    def reserve(self, ctx):
        self.total = self.product.price * self.quantity
        available = Product.objects.filter(pk=self.product_id, stock__gte=self.quantity)
        if not available.update(stock=F("stock") - self.quantity):
            return Goto("sold_out")

    @reserve.compensation
    def restock(self, ctx):
        Product.objects.filter(pk=self.product_id).update(stock=F("stock") + self.quantity)

    approval = Wait(timers=[Timeout(after=timedelta(days=3), to="abandoned")])

    @transition(source="approval", target="charge", permission="shop.approve_order")
    def approve(self): ...

    @connector(
        next="ship",
        retry=Retry(max_attempts=3, initial_interval=2, give_up_on=gateway.Refused),
        on_error="needs_review",
    )
    def charge(self, ctx):
        try:
            charge = gateway.charge(
                self.card, self.total, subject=str(self), key=ctx.idempotency_key
            )
        except gateway.TooManyRequests as error:
            raise RetryAfter(error.retry_after) from error
        self.charge_id = charge.id

    @charge.compensation
    def reverse_charge(self, ctx):
        # By key and not by charge_id, which we never learn if the gateway's answer is lost.
        gateway.reverse(ctx.original_key, key=ctx.idempotency_key)

    @connector(
        next="shipped",
        retry=Retry(max_attempts=5, give_up_on=carrier.AddressRejected),
        on_error="needs_review",
    )
    def ship(self, ctx):
        self.tracking_number = carrier.ship(
            self.postcode, subject=str(self), key=ctx.idempotency_key
        )

    @transition(source="shipped", target="refund", form=ReturnForm)
    def accept_return(self, note):
        self.return_note = note

    @connector(next="returned", retry=Retry(max_attempts=3), on_error="needs_review")
    def refund(self, ctx):
        gateway.refund(self.charge_id, key=ctx.idempotency_key)

    needs_review = Review()
    shipped = End()
    sold_out = End(success=False)
    returned = End(success=False)
