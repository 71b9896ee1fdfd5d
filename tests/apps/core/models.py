import time
from dataclasses import dataclass
from datetime import timedelta

import django_fsm
from django.db import models
from django.db.models.query_utils import DeferredAttribute

from tests.apps.core.script import play
from workflows import (
    End,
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


class Purchase(Workflow):
    total = models.DecimalField(max_digits=10, decimal_places=2, default=20)
    charge_id = models.CharField(max_length=16, blank=True)
    note = models.CharField(max_length=50, blank=True)
    shout = models.CharField(max_length=50, blank=True)
    extra = models.JSONField(default=dict, blank=True)
    count = models.IntegerField(default=0)
    touched = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ("id",)

    def save(self, *args, **kwargs):
        self.shout = self.note.upper()
        super().save(*args, **kwargs)

    def should_start(self):
        return self.note != "later"

    @step(
        next=[Route("approval", when=lambda purchase: purchase.total > 1000), "charge"],
        goto=["paid"],
    )
    def reserve(self, ctx):
        Reservation.objects.create(purchase=self)
        return play("reserve", self, ctx)

    approval = Wait(timers=[Timeout(after=timedelta(days=3), to="expired")])

    @transition(source="approval", target="charge")
    def approve(self, note=None):
        if note is not None:
            self.note = note
        return play("approve", self, None)

    @transition(source="approval", target="expired", manual=False)
    def lapse(self, by, reason):
        self.note = f"{by}/{reason}"

    @transition(source="approval", conditions=[lambda purchase: purchase.count < 2])
    def nudge(self):
        self.count += 1

    @transition(source="approval", target=[Route("paid", when=lambda p: 10 / p.count > 5)])
    def settle(self):
        self.note = "settled"

    @django_fsm.transition(field="state", source="approval", target="charge")
    def wave_through(self):
        pass

    @connector(next="paid", retry=Retry(max_attempts=3), on_error="needs_review")
    def charge(self, ctx):
        self.charge_id = "ch_1"
        return play("charge", self, ctx)

    @transition(source=["charge", "needs_review"], target="approval")
    def hold(self):
        pass

    needs_review = Review()
    paid = End()
    expired = End(success=False)

    @transition(source="paid", target="expired", permission="core.delete_purchase")
    def refund(self):
        pass


class Reservation(models.Model):
    purchase = models.ForeignKey(Purchase, models.CASCADE)


class Errand(Workflow):
    """A step whose failure is handled by another step."""

    size = models.IntegerField(default=1)

    @step(next="sort", retry=Retry(2, 5, give_up_on=KeyError), on_error="recover")
    def fetch(self, ctx):
        return play("fetch", self, ctx)

    @step(next="review")
    def recover(self, ctx):
        return play("recover", self, ctx)

    @step(
        next=[Route("done", when=lambda errand: 10 / errand.size > 1)],
        timers=[Timeout(after=60, to="dropped")],
    )
    def sort(self, ctx):
        return play("sort", self, ctx)

    review = Review()
    done = End()
    dropped = End(success=False)


class Stubborn(Workflow):
    @step(next="done", retry=Retry(max_attempts=None, maximum_interval=60))
    def insist(self, ctx):
        return play("insist", self, ctx)

    done = End()


class Courier(Workflow):
    """For a real cluster: each call leaves its time in a file."""

    log = models.CharField(max_length=300)

    @step(next="done", retry=Retry(max_attempts=3, initial_interval=1), on_error="lost")
    def deliver(self, ctx):
        with open(self.log, "a") as log:
            print(time.time(), file=log)
        raise ConnectionError("nobody home")

    done = End()
    lost = End(success=False)


@dataclass(frozen=True)
class Cents:
    count: int


class CentsAttribute(DeferredAttribute):
    """Wraps the column's value when it is first read, as django-money's field does."""

    def __get__(self, record, cls=None):
        value = super().__get__(record, cls)
        if isinstance(value, int):
            value = vars(record)[self.field.attname] = Cents(value)
        return value

    def __set__(self, record, value):
        vars(record)[self.field.attname] = self.field.to_python(value)


class CentsField(models.IntegerField):
    descriptor_class = CentsAttribute

    def to_python(self, value):
        return value.count if isinstance(value, Cents) else super().to_python(value)

    def get_prep_value(self, value):
        return self.to_python(value)


class Voucher(Workflow):
    """Has a key of its own, and builds its instances itself, as Django's manual shows."""

    code = models.CharField(primary_key=True, max_length=10)
    value = models.IntegerField(default=0)
    fee = CentsField(default=0)

    @classmethod
    def from_db(cls, db, field_names, values, **kwargs):
        loaded = dict(zip(field_names, values, strict=True))
        voucher = cls(*(loaded.get(f.attname, models.DEFERRED) for f in cls._meta.concrete_fields))
        voucher._state.adding, voucher._state.db = False, db
        return voucher

    @step(next="issued")
    def price(self, ctx):
        self.value, self.fee = 50, Cents(3)

    issued = Wait()

    @transition(source="issued", target="redeemed")
    def redeem(self, by=None, reason=""):
        return by, reason

    redeemed = End()


class Basket(Workflow):
    """A shopper has one open basket, and the step that handles a failed payment may fail too."""

    shopper = models.IntegerField(default=0)

    class Meta:
        constraints = (
            models.UniqueConstraint("shopper", condition=models.Q(state="open"), name="one_open"),
        )

    open = Wait()

    @transition(source="open", target="pay")
    def check_out(self):
        pass

    @connector(next="paid", on_error="warn")
    def pay(self, ctx):
        return play("pay", self, ctx)

    @step(next="unpaid", on_error="unpaid")
    def warn(self, ctx):
        raise ConnectionError("no mail server")

    unpaid = Review(retry_to="pay")
    paid = End()


class Payout(Workflow):
    @connector(next="done", on_error="apologise")
    def pay(self, ctx):
        return play("pay", self, ctx)

    @step(next="done")
    def apologise(self, ctx):
        return play("apologise", self, ctx)

    done = End()


class Relay(Workflow):
    @step(next="second")
    def first(self, ctx):
        return play("first", self, ctx)

    @step(next="done")
    def second(self, ctx):
        return play("second", self, ctx)

    done = End()
