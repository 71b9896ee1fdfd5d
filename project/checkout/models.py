"""A card payment that the gateway confirms by a webhook, which may come early, late or twice."""

from datetime import timedelta

from django.db import models

from project.standins import gateway, mailer
from workflows import End, Retry, Route, Timeout, Wait, connector, transition
from workflows.models import Workflow


class Payment(Workflow):
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    card = models.CharField(max_length=20, choices=gateway.Card, default=gateway.Card.GOOD)
    email = models.EmailField(default="payer@example.com")
    charge_id = models.CharField(max_length=64, blank=True, editable=False)
    charge_status = models.CharField(max_length=20, blank=True, editable=False)
    receipt = models.CharField(max_length=64, blank=True, editable=False)

    def __str__(self):
        return f"Payment {self.pk}"

    # No route expects a charge that is "held". The payment then ends as refused although money
    # has moved, and the engine puts the charge's result in the inbox.
    @connector(
        next=[Route("unconfirmed", when=lambda payment: payment.charge_status == "accepted")],
        retry=Retry(max_attempts=5, give_up_on=gateway.Refused),
        on_error="refused",
    )
    def charge(self, ctx):
        charge = gateway.charge(self.card, self.amount, subject=str(self), key=ctx.idempotency_key)
        self.charge_id, self.charge_status = charge.id, charge.status

    unconfirmed = Wait(timers=[Timeout(after=timedelta(minutes=30), to="expired")])

    @transition(source="unconfirmed", target="send_receipt", manual=False)
    def confirm(self, receipt):
        self.receipt = receipt

    @connector(next="paid", retry=Retry(max_attempts=3, give_up_on=mailer.Bounced))
    def send_receipt(self, ctx):
        mailer.send(self.email, self.receipt, key=ctx.idempotency_key)

    paid = End()
    refused = End(success=False)
    expired = End(success=False)
