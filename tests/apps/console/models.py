"""Workflows for the console's tests. A record's own fields say what goes wrong with it."""

import uuid
from datetime import timedelta
from decimal import Decimal

import django_fsm
from django import forms
from django.db import models

from workflows import End, Retry, Review, Timeout, Wait, connector, step, transition
from workflows.exceptions import PermanentError
from workflows.models import Workflow


class NoteForm(forms.Form):
    text = forms.CharField(max_length=20)


class Parcel(Workflow):
    postcode = models.CharField(max_length=20, default="N1")
    depot = models.CharField(max_length=20, default="north")
    # What the carrier answers: nothing, "refuse", "refund", or the message of a timeout.
    trouble = models.TextField(blank=True)
    label = models.CharField(max_length=64, blank=True)
    note = models.CharField(max_length=100, blank=True)
    watchers = models.ManyToManyField("auth.Group", blank=True)

    class Meta:
        permissions = [("release_parcel", "Can release parcel")]

    def __str__(self):
        return f"Parcel {self.pk}"

    def save(self, **kwargs):
        if self.note == "unsavable":
            raise RuntimeError("This parcel cannot be saved.")
        super().save(**kwargs)

    @step(next="book")
    def check_address(self, ctx):
        if not self.postcode[0].isalpha():
            raise ValueError(f"No such postcode: {self.postcode}")

    @connector(next="held", retry=Retry(max_attempts=2, initial_interval=600), on_error="review")
    def book(self, ctx):
        if self.trouble == "refuse":
            raise PermanentError("The carrier refused it.")
        if self.trouble and self.trouble != "refund":
            raise TimeoutError(self.trouble)
        self.label = ctx.idempotency_key

    @book.compensation
    def cancel_booking(self, ctx):
        if self.trouble == "refund":
            raise PermanentError("The carrier gives no refunds.")
        self.label = "cancelled"

    held = Wait(timers=[Timeout(after=timedelta(days=3), to="returned")])
    review = Review()
    sent = End()
    returned = End(success=False)

    @transition(source="held", target="sent", permission="console.release_parcel")
    def release(self): ...

    @transition(source="held")
    def insure(self, amount: Decimal, express: bool = False):
        self.note = f"{amount!r} {express}"

    @transition(source=["held", "review"], form=NoteForm)
    def annotate(self, text):
        self.note = text

    @transition(source="held", target="sent", manual=False)
    def collected(self): ...


class UrgentParcel(Parcel):
    class Meta:
        proxy = True


class Crate(Parcel):
    weight = models.IntegerField(default=1)


class Sendable(Workflow):
    broken = models.BooleanField(default=True)

    class Meta:
        abstract = True

    @step(next="sent")
    def post(self, ctx):
        if self.broken:
            raise OSError(f"Mailbox {self.pk} is full")

    sent = End()


class Letter(Sendable):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)


class Telegram(Sendable):
    code = models.CharField(primary_key=True, max_length=40)

    def should_start(self):
        return self.code != "draft"

    @django_fsm.transition("state", source="sent", target="post")
    def resend(self): ...


class Memo(Workflow):
    """Has a state field of its own, and fields that a form does not give back as they were."""

    status = django_fsm.FSMField(default="open", db_index=True)
    state_field = "status"
    title = models.CharField(max_length=20, default="Memo")
    read_at = models.DateTimeField(null=True, blank=True)
    urgent = models.BooleanField(default=False)
    details = models.JSONField(default=dict, blank=True)
    circle = models.ForeignKey("auth.Group", models.SET_NULL, null=True, blank=True)

    open = Wait()
    filed = End()

    @transition(source="open", target="filed")
    def file(self): ...
