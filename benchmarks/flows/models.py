import time

from django.db import models

from benchmarks import work
from benchmarks.plain.models import LineColumns, NarrowColumns, WideColumns
from workflows import End, Retry, Timeout, Wait, connector, step, transition
from workflows.models import Workflow

AT_ONCE = Retry(max_attempts=2, initial_interval=0)


def three_steps(declare, **options):
    """An abstract workflow that does the shared work, in steps or in connectors."""

    class ThreeSteps(Workflow):
        class Meta:
            abstract = True

        @declare(next="charge", **options)
        def reserve(self, ctx):
            work.on_instance(self, "reserved")

        @declare(next="ship", **options)
        def charge(self, ctx):
            work.on_instance(self, "charged")

        @declare(next="done", **options)
        def ship(self, ctx):
            work.on_instance(self, "shipped")

        done = End()

    return ThreeSteps


class Narrow(three_steps(step), NarrowColumns):
    pass


class Wide(three_steps(step), WideColumns):
    pass


class Line(LineColumns):
    order = models.ForeignKey(Wide, models.CASCADE, related_name="lines")


class Calling(three_steps(connector), NarrowColumns):
    pass


class Flaky(three_steps(step, retry=AT_ONCE), NarrowColumns):
    pass


class Approval(Workflow, NarrowColumns):
    waiting = Wait()
    done = End()

    @transition(source="waiting", target="done")
    def approve(self):
        pass


class Alarm(Workflow):
    due = models.DateTimeField()
    rang = models.FloatField(null=True)

    waiting = Wait(timers=[Timeout(at="due", action="ring")])
    done = End()

    def ring(self, ctx):
        self.rang = time.time()

    @transition(source="waiting", target="done")
    def dismiss(self):
        pass
