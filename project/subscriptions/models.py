"""A renewal that branches on why its charge failed: undo it, alert somebody, or fail."""

from django.db import models

from project.standins import gateway, mailer
from workflows import End, Fail, Retry, Review, Route, connector, step
from workflows.models import Workflow


class Cause(models.TextChoices):
    DECLINED = "declined"
    OUTAGE = "outage"
    OTHER = "other"


CAUSES = {
    "project.standins.gateway.CardDeclined": Cause.DECLINED,
    "project.standins.gateway.ReadTimeout": Cause.OUTAGE,
    "project.standins.gateway.Unavailable": Cause.OUTAGE,
}


class Renewal(Workflow):
    price = models.DecimalField(max_digits=10, decimal_places=2, default=12)
    card = models.CharField(max_length=20, choices=gateway.Card, default=gateway.Card.GOOD)
    has_access = models.BooleanField(default=False, editable=False)
    charge_id = models.CharField(max_length=64, blank=True, editable=False)
    cause = models.CharField(max_length=20, choices=Cause, blank=True, editable=False)
    problem = models.TextField(blank=True, editable=False)

    def __str__(self):
        return f"Renewal {self.pk}"

    @step(next="collect")
    def grant_access(self, ctx):
        self.has_access = True

    @grant_access.compensation
    def revoke_access(self, ctx):
        self.has_access = False

    @connector(
        next="renewed", retry=Retry(max_attempts=3, give_up_on=gateway.Refused), on_error="triage"
    )
    def collect(self, ctx):
        charge = gateway.charge(self.card, self.price, subject=str(self), key=ctx.idempotency_key)
        self.charge_id = charge.id

    @collect.compensation
    def reverse_charge(self, ctx):
        gateway.reverse(ctx.original_key, key=ctx.idempotency_key)

    @step(
        next=[
            Route("abandoned", when=lambda renewal: renewal.cause == Cause.DECLINED),
            Route("alert", when=lambda renewal: renewal.cause == Cause.OUTAGE),
            "give_up",
        ]
    )
    def triage(self, ctx):
        self.cause = CAUSES.get(ctx.error.exception, Cause.OTHER)
        self.problem = ctx.error.message

    @connector(next="on_hold", retry=Retry(max_attempts=3))
    def alert(self, ctx):
        mailer.send("on-call@example.com", f"Outage in {self}", key=ctx.idempotency_key)

    @step(next="failed")
    def give_up(self, ctx):
        return Fail(f"Billing has no rule for this: {self.problem}", retry_to="collect")

    on_hold = Review(retry_to="collect")
    renewed = End()
