"""Workflows on the kinds of model that real projects have."""

import uuid
from datetime import date, time, timedelta
from decimal import Decimal

import django_fsm
from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models import F
from django.utils import timezone

from workflows import End, PermanentError, Retry, Timeout, Wait, connector, step, transition
from workflows.models import Workflow, WorkflowManager, WorkflowQuerySet


class Journey(Workflow):
    """One of everything. `trail` shows which code ran."""

    trail = models.CharField(max_length=200, default="")
    broken = models.BooleanField(default=False)
    due = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    @step(next="send")
    def pack(self, ctx):
        self.trail += "pack "

    @pack.compensation
    def unpack(self, ctx):
        self.trail += "unpack "

    @connector(next="transit", retry=Retry(max_attempts=2, initial_interval=0))
    def send(self, ctx):
        if self.broken:
            raise ConnectionError("no carrier")
        self.trail += "send "

    transit = Wait(timers=[Timeout(at="due", to="lost")])

    @transition(source="transit", target="delivered")
    def sign(self):
        self.trail += "sign "

    delivered = End()
    lost = End(success=False)


class Crate(Journey):
    pass


class UuidCrate(Journey):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class TextCrate(Journey):
    code = models.CharField(primary_key=True, max_length=40, db_column="Crate Code")

    class Meta:
        db_table = "Variety Text-Crate"


class DayCrate(Journey):
    day = models.DateField(primary_key=True)


class Dock(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class DockCrate(Journey):
    dock = models.OneToOneField(Dock, models.CASCADE, primary_key=True)


class DockWithRun(Journey, Dock):
    """The child of a model that is no workflow."""


class CrateView(Crate):
    class Meta:
        proxy = True


class ColdCrate(Crate):
    degrees = models.IntegerField(null=True)

    @step(next="chill")
    def pack(self, ctx):
        super().pack(ctx)
        self.trail += "ice "

    @step(next="send")
    def chill(self, ctx):
        self.degrees = 4

    @transition(source="transit", target="delivered")
    def sign(self):
        super().sign()
        self.trail += "thaw "


class ColdUuidCrate(UuidCrate):
    pass


class GiftCrate(Journey):
    """Overrides with no decorator."""

    def pack(self, ctx):
        super().pack(ctx)
        self.trail += "ribbon "

    def unpack(self, ctx):
        super().unpack(ctx)
        self.trail += "untie "

    def send(self, ctx):
        super().send(ctx)
        self.trail += "card "


class HiddenQuerySet(WorkflowQuerySet):
    def broken(self):
        return self.filter(broken=True)


class Visible(WorkflowManager.from_queryset(HiddenQuerySet)):
    def get_queryset(self):
        return super().get_queryset().filter(hidden=False)


class HiddenCrate(Journey):
    hidden = models.BooleanField(default=True)

    objects = Visible()
    everything = HiddenQuerySet.as_manager()


class Stage(models.TextChoices):
    DRAFT = "draft"
    PUBLISH = "publish"
    LIVE = "live"
    FAILED = "failed"
    ABANDONED = "abandoned"


class Article(Workflow):
    """It had its `FSMField` and its transitions before it was a workflow."""

    state_field = "status"
    status = django_fsm.FSMField(default=Stage.DRAFT, choices=Stage, protected=True, db_index=True)
    state = models.CharField(max_length=2, default="CA")
    url = models.CharField(max_length=50, blank=True)

    draft = Wait()

    @django_fsm.transition(field=status, source=Stage.DRAFT, target=Stage.PUBLISH)
    def submit(self): ...

    @transition(source=Stage.LIVE, target=Stage.DRAFT)
    def withdraw(self): ...

    @connector(next=Stage.LIVE)
    def publish(self, ctx):
        if self.url == "taken":
            raise PermanentError("That address is taken.")
        self.url = f"/{self.pk}"

    live = End()


def sample_values():
    """A value for each of `Sampler`'s fields, with all the precision that its kind has."""
    return {
        "big": 2**63 - 1,
        "binary": b"\x00\xff",
        "flag": False,
        "char": " é'\"%s\\ ",
        "day": date(1, 2, 3),
        "moment": timezone.now().replace(2031, 2, 3, 4, 5, 6, 789012),
        "amount": Decimal("-12345678.9012"),
        "span": -timedelta(days=2, microseconds=7),
        "email": "a@example.com",
        "file": "docs/a b.txt",
        "path": "/etc/hosts",
        "real": 0.1 + 0.2,
        "address": "2001:db8::1",
        "json": {"a": [1, True, None, 1.5, "é"]},
        "small": -32768,
        "positive": 0,
        "slug": "a-b",
        "text": "",
        "clock": time(23, 59, 59, 999999),
        "url": "https://example.com/?a=1&b=%20",
        "token": uuid.UUID(int=7),
    }


class Sampler(Workflow):
    big = models.BigIntegerField(null=True)
    binary = models.BinaryField(null=True)
    flag = models.BooleanField(null=True)
    char = models.CharField(max_length=20, null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    amount = models.DecimalField(max_digits=12, decimal_places=4, null=True)
    span = models.DurationField(null=True)
    email = models.EmailField(null=True)
    file = models.FileField(null=True)
    path = models.FilePathField(null=True)
    real = models.FloatField(null=True)
    address = models.GenericIPAddressField(null=True)
    json = models.JSONField(null=True)
    encoded = models.JSONField(null=True, encoder=DjangoJSONEncoder)
    small = models.SmallIntegerField(null=True)
    positive = models.PositiveIntegerField(null=True)
    slug = models.SlugField(null=True)
    text = models.TextField(null=True)
    clock = models.TimeField(null=True)
    url = models.URLField(null=True)
    token = models.UUIDField(null=True)
    dock = models.ForeignKey(Dock, models.SET_NULL, null=True, related_name="+")
    docks = models.ManyToManyField(Dock, related_name="+")
    seven = models.IntegerField(db_default=7)
    doubled = models.GeneratedField(
        expression=F("small") * 2, output_field=models.IntegerField(), db_persist=True
    )

    # What the handlers set, and what the step after them found.
    to_set = {}
    seen = {}

    @step(next="look", goto=["by_connector"])
    def by_step(self, ctx):
        self.fill()

    @connector(next="look")
    def by_connector(self, ctx):
        self.fill()

    @step(next="done")
    def look(self, ctx):
        self.seen.update({name: getattr(self, name) for name in (*self.to_set, "doubled")})

    done = End()

    def fill(self):
        for name, value in self.to_set.items():
            setattr(self, name, value)
