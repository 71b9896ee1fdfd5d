import asyncio

from asgiref.sync import sync_to_async
from django.db import models

from tests.apps.core.script import play
from tests.apps.crashes import acts, ledger
from workflows import End, Retry, Route, Timeout, connector, step
from workflows.models import Workflow


class Planned(Workflow):
    plan = models.JSONField(default=dict, blank=True)
    receipt = models.CharField(max_length=16, blank=True)
    note = models.CharField(max_length=50, blank=True)

    class Meta:
        abstract = True


class Payment(Planned):
    """Each step has one attempt, so an attempt that is wrongly used shows as a failure."""

    @step(next="charge")
    def reserve(self, ctx):
        Booking.objects.create(payment=self)
        acts.perform(self, "reserve", ctx)

    @connector(next="paid")
    def charge(self, ctx):
        acts.perform(self, "charge", ctx)
        self.receipt = "ch_1"

    paid = End()

    def save(self, *args, **kwargs):
        if self.state == "paid":
            for act in self.plan.get("save", ()):
                acts.do(act)
        super().save(*args, **kwargs)


class Booking(models.Model):
    payment = models.ForeignKey(Payment, models.CASCADE)


class Counter(models.Model):
    value = models.IntegerField(default=0)


class Mark(models.Model):
    counter = models.ForeignKey(Counter, models.CASCADE)


class HurriedStep(Planned):
    @step(next="done", time_limit=0.5)
    def work(self, ctx):
        self.note = "half done"
        self.save()
        acts.perform(self, "work", ctx)

    done = End()


class TimedStep(Planned):
    """With a limit that even a busy machine meets."""

    @step(next="done", time_limit=2)
    def work(self, ctx):
        acts.perform(self, "work", ctx)

    done = End()


class Lap(Workflow):
    """Goes round until the flag "stop" is set. `acts.surprise` is all that can go wrong."""

    laps = models.IntegerField(default=0)
    nudges = models.IntegerField(default=0)

    @step(next=[Route("done", when=lambda lap: ledger.is_set("stop")), "run"])
    def run(self, ctx):
        self.laps += 1
        acts.write_on_the_kept_connection(self)
        acts.surprise(self)

    done = End()


class Split(models.Model):
    lap = models.ForeignKey(Lap, models.CASCADE)


class HurriedCall(Planned):
    @connector(next="done", time_limit=0.5)
    def work(self, ctx):
        acts.perform(self, "work", ctx)
        self.receipt = "late"

    done = End()


class Awaited(Planned):
    @connector(next="done", time_limit=2)
    async def work(self, ctx):
        if list(await sync_to_async(acts.next_acts)(self, "work", ctx)):
            await asyncio.sleep(acts.LONG)
        self.receipt = f"{await Counter.objects.acount()} counters"

    done = End()


class Expiring(Planned):
    @connector(next="done", timers=[Timeout(after=2, to="expired")])
    def charge(self, ctx):
        acts.perform(self, "charge", ctx)
        self.receipt = "ch_1"

    done = End()
    expired = End(success=False)


class Donation(Workflow):
    """For `drain()`. Its connector may set a field of any type."""

    receipt = models.CharField(max_length=16, blank=True)
    amount = models.DecimalField(max_digits=12, decimal_places=2, null=True)
    ratio = models.FloatField(null=True)
    settled = models.DateTimeField(null=True)
    day = models.DateField(null=True)
    took = models.DurationField(null=True)
    token = models.UUIDField(null=True)
    blob = models.BinaryField(null=True)
    flag = models.BooleanField(null=True)
    reply = models.JSONField(null=True)
    counter = models.ForeignKey(Counter, models.CASCADE, null=True)

    @connector(
        next=[Route("thanked", when=lambda donation: donation.receipt != "odd")],
        retry=Retry(max_attempts=1),
        on_error="dropped",
    )
    def collect(self, ctx):
        return play("collect", self, ctx)

    thanked = End()
    dropped = End(success=False)
