from django.db import models
from django.utils import timezone
from django_fsm import FSMField, transition


class Customer(models.Model):
    discount = models.IntegerField(default=5)


class NarrowColumns(models.Model):
    """A column for each step, which writes the time there."""

    reserved = models.FloatField(null=True)
    charged = models.FloatField(null=True)
    shipped = models.FloatField(null=True)

    class Meta:
        abstract = True


class WideColumns(NarrowColumns):
    """Thirty fields, with the key."""

    customer = models.ForeignKey(Customer, models.CASCADE, default=1, related_name="+")

    class Meta:
        abstract = True


for number in range(5):
    for name, column in {
        "text": models.CharField(max_length=80, default="12 Harbour Street, second floor"),
        "count": models.IntegerField(default=7),
        "amount": models.DecimalField(max_digits=10, decimal_places=2, default="19.90"),
        "flag": models.BooleanField(default=False),
        "moment": models.DateTimeField(default=timezone.now),
    }.items():
        WideColumns.add_to_class(f"{name}_{number}", column)


class LineColumns(models.Model):
    step = models.CharField(max_length=20)
    discount = models.IntegerField()

    class Meta:
        abstract = True


class Narrow(NarrowColumns):
    pass


class Wide(WideColumns):
    pass


class Line(LineColumns):
    order = models.ForeignKey(Wide, models.CASCADE, related_name="lines")


class Machine(models.Model):
    """Plain django-fsm: a state is named after the column that is written next."""

    state = FSMField(default="reserved")

    class Meta:
        abstract = True

    @transition(field="state", source="reserved", target="charged")
    def leave_reserved(self):
        pass

    @transition(field="state", source="charged", target="shipped")
    def leave_charged(self):
        pass

    @transition(field="state", source="shipped", target="done")
    def leave_shipped(self):
        pass


class FsmNarrow(Machine, NarrowColumns):
    pass


class FsmWide(Machine, WideColumns):
    pass


class FsmLine(LineColumns):
    order = models.ForeignKey(FsmWide, models.CASCADE, related_name="lines")
