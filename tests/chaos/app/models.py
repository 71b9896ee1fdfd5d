"""The workflows that run under the faults. Each record follows its `plan`."""

import time

from django.db import connection, models, transaction

from tests.chaos.app import gateway
from tests.chaos.plans import BOOKING_TIME_LIMIT, BOOKINGS_AT_ONCE, NOTICES, PARCELS
from workflows import (
    Again,
    End,
    Every,
    Fail,
    Poll,
    Retry,
    Review,
    Route,
    Timeout,
    Wait,
    connector,
    step,
    transition,
)
from workflows.models import Workflow

THRICE = Retry(max_attempts=3, initial_interval=0.05)


class Planned(Exception):
    """A failure that the record's plan asks for."""


class Write(models.Model):
    """A row that a handler wrote. No constraint stops the same one from being committed twice."""

    record = models.IntegerField()
    name = models.TextField()
    # Which of the record's writes of that name it is meant to be.
    instance = models.TextField()
    key = models.TextField()


class Run(Workflow):
    plan = models.JSONField()
    writes = models.IntegerField(default=0)
    receipt = models.TextField(default="")

    class Meta:
        abstract = True

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        # Whatever was committed before this moment, the engine could know when it made the call.
        self.loaded_at = time.time()

    @property
    def is_watched(self):
        return self.plan["watched"]

    def write(self, name, ctx=None, instance="", after="after a commit"):
        key = ctx.idempotency_key if ctx else ""
        Write.objects.create(record=self.pk, name=name, instance=str(instance), key=key)
        self.writes += 1
        if ctx and self.is_watched:
            gateway.tell("mark", self, "in a step")
            transaction.on_commit(lambda: gateway.tell("mark", self, after))

    def fail_as_planned(self, ctx):
        # An operator's retry is a later visit, and succeeds.
        if self.state_version == 1 and ctx.attempt <= self.plan["failing_attempts"]:
            raise Planned(f"Attempt {ctx.attempt} fails.")


def is_paid(record):
    """A route's condition, so it runs in the commit that applies the charge's result."""
    failing = record.plan["failing_commits"]
    if failing or record.plan["watched"]:
        earlier = gateway.tell("applying", record, record.receipt)
        if earlier < failing:
            raise Planned("The commit fails.")
    return bool(record.receipt)


def reserving(*then):
    """An abstract workflow whose first step reserves, and goes on by these routes."""

    class Reserving(Run):
        class Meta:
            abstract = True

        @step(next=list(then), retry=THRICE, initial=True)
        def reserve(self, ctx):
            self.write("reserve", ctx)
            self.fail_as_planned(ctx)

        @reserve.compensation
        def release(self, ctx):
            self.write("release", ctx)

    return Reserving


class Order(
    reserving(Route("approval", when=lambda order: order.plan["approval"] is not None), "charge")
):
    parcels = models.IntegerField(default=0)
    delayed = models.BooleanField(default=False)

    approval = Wait(timers=[Every(0.3, "remind", until=1), Timeout(after=1.3, to="expired")])

    def remind(self, ctx):
        self.write("remind", ctx, ctx.polls)

    @transition(source="approval", target="charge")
    def approve(self):
        self.write("approve")

    @connector(next=[Route("confirmation", when=is_paid)], retry=THRICE, on_error="triage")
    def charge(self, ctx):
        self.receipt = gateway.call("charge", self, ctx)

    @charge.compensation
    def refund(self, ctx):
        gateway.call("refund", self, ctx)

    @step(next="abandoned")
    def triage(self, ctx):
        self.write("triage", ctx, self.state_version)
        if not ctx.error.exception.endswith("Declined"):
            return Fail("The payment needs a look.")

    confirmation = Wait(timers=[Timeout(after=3, to="abandoned")])

    @transition(source="confirmation", target="pack", manual=False)
    def confirm(self, event):
        self.write("confirm", instance=event)

    # It leaves the state as it is, so only its key keeps it from being applied again.
    @transition(source=["approval", "confirmation"], manual=False)
    def annotate(self, event):
        self.write("annotate", instance=event)

    # It follows itself, so the state alone does not tell one visit from the next.
    @step(
        next=[Route("pack", when=lambda order: order.parcels < PARCELS), "shipped"],
        poll=Poll(3.5, 2, "abandoned"),
    )
    def pack(self, ctx):
        if self.plan["watched"] and self.parcels == PARCELS - 1 and not self.delayed:
            # So a worker that froze with an earlier visit's claim thaws to find it still here.
            self.delayed = True
            return Again()
        after = "after a commit" if self.parcels else "between two visits"
        self.write("pack", ctx, self.parcels, after)
        self.parcels += 1

    shipped = End()
    expired = End(success=False)


class Booking(reserving("charge")):
    answers = models.IntegerField(default=0)

    @connector(
        next=[Route("ask", when=is_paid)],
        retry=THRICE,
        on_error="review",
        concurrency=BOOKINGS_AT_ONCE,
        time_limit=BOOKING_TIME_LIMIT,
    )
    async def charge(self, ctx):
        self.receipt = await gateway.acall("charge", self, ctx)

    @charge.compensation
    async def refund(self, ctx):
        await gateway.acall("refund", self, ctx)

    review = Review()

    @transition(source="review", target="charge")
    def resubmit(self):
        self.write("resubmit", instance=self.state_version)

    @connector(next="notify", retry=THRICE, poll=Poll(0.1, 4, "abandoned"))
    def ask(self, ctx):
        gateway.call("ask", self, ctx, self.answers)
        self.answers += 1
        if self.answers < self.plan["polls"]:
            return Again()

    @connector(next="booked", retry=THRICE, rate=NOTICES)
    def notify(self, ctx):
        gateway.call("notify", self, ctx)

    booked = End()


class Donation(Run):
    """Nothing undoes its charge, so one that is not applied has to reach the inbox."""

    deadline = models.DateTimeField(null=True)

    @connector(
        next=[Route("thank", when=lambda gift: is_paid(gift) and not gift.plan["unroutable"])],
        # More than any plan needs, so it never gives up with its outcome unknown.
        retry=Retry(max_attempts=20, initial_interval=0.05, backoff_coefficient=1),
        on_error="written_off",
        timers=[Timeout(at="deadline", to="expired")],
    )
    def charge(self, ctx):
        self.receipt = gateway.call("charge", self, ctx)

    @step(next="thanked")
    def thank(self, ctx):
        self.write("thank", ctx)

    thanked = End()
    expired = End(success=False)
    written_off = End(success=False)


class Payout(reserving("pack")):
    """Steps alone. A worker overlaps a backlog of these, which it does not do beside calls."""

    parcels = models.IntegerField(default=0)
    last_connection = None

    @property
    def is_watched(self):
        """Only while steps overlap, which shows in their taking turns on several connections."""
        earlier, Payout.last_connection = Payout.last_connection, connection.connection
        return earlier not in (None, Payout.last_connection) and super().is_watched

    @step(next=[Route("pack", when=lambda payout: payout.parcels < PARCELS), "paid_out"])
    def pack(self, ctx):
        self.write("pack", ctx, self.parcels)
        self.parcels += 1

    paid_out = End()


WORKFLOWS = {model.__name__: model for model in (Order, Booking, Donation, Payout)}
