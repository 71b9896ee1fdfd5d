from datetime import timedelta
from urllib.request import urlopen

from django.db import models

from tests.apps.core.script import play
from workflows import (
    End,
    Every,
    Poll,
    Rate,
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

HOUR, DAY = 3600, 86400


class Memo(Workflow):
    """Each kind of timer has a state, in which a test creates the record."""

    deadline = models.DateTimeField(null=True, blank=True)
    note = models.CharField(max_length=20, blank=True)

    pending = Wait(timers=[Every(DAY, "remind"), Timeout(timedelta(days=3), to="expired")])
    nagging = Wait(timers=[Every(HOUR, "remind", until=3 * HOUR, retry=Retry(2, 10))])
    pestering = Wait(timers=[Every(HOUR, "remind", until=lambda memo: memo.note == "enough")])
    mailing = Wait(timers=[Every(HOUR, "mail", connector=True, retry=Retry(2, 10))])
    dated = Wait(timers=[Timeout(at="deadline", to="expired"), Every(DAY, "remind")])
    alarmed = Wait(timers=[Timeout(at="deadline", action="remind", retry=Retry(2, 10))])
    forked = Wait(timers=[Timeout(2 * DAY, to="signed"), Timeout(DAY, to="expired")])
    subscribed = Wait(timers=[Timeout(at="deadline", to="renew")])
    escalated = Review(timers=[Timeout(DAY, action="remind")])

    def remind(self, ctx):
        return play("remind", self, ctx)

    def mail(self, ctx):
        return play("mail", self, ctx)

    @step(next="subscribed")
    def renew(self, ctx):
        self.deadline += timedelta(days=30)
        return play("renew", self, ctx)

    @step(
        next="dated",
        retry=Retry(None, 60, 1),
        on_error="escalated",
        poll=Poll(60, 1000, "expired"),
        timers=[Timeout(at="deadline", to="expired"), Timeout(HOUR, to="failed")],
    )
    def draft(self, ctx):
        return play("draft", self, ctx)

    @step(next=[Route("signed", when=lambda memo: memo.note)], timers=[Timeout(60, to="expired")])
    def sort(self, ctx):
        pass

    @transition(source="*", target="signed")
    def sign(self):
        pass

    @transition(source="pending", target="pending")
    def restart(self):
        pass

    @transition(source="pending", target="dated")
    def date(self):
        pass

    @transition(source="dated")
    def extend(self, days):
        self.deadline += timedelta(days=days)

    @transition(
        source="signed",
        target=[
            *(
                Route(name, when=lambda memo, name=name: memo.note == name)
                for name in ("nagging", "pestering", "mailing", "alarmed", "forked", "renew")
            ),
            Route("sort", when=lambda memo: memo.note == "sort"),
            "draft",
        ],
    )
    def revise(self):
        pass

    signed = End()
    expired = End(success=False)


class Parcel(Workflow):
    """For events."""

    scans = models.JSONField(default=list, blank=True)
    cleared = models.BooleanField(default=False)

    @connector(next="transit", retry=Retry(3, 10))
    def dispatch(self, ctx):
        return play("dispatch", self, ctx)

    transit = Wait(timers=[Every(HOUR, "examine"), Timeout(DAY, to="depot")])
    depot = Wait()

    def examine(self, ctx):
        return play("examine", self, ctx)

    @step(next="delivered", retry=Retry(3, 10), poll=Poll(60, 5, "depot"))
    def unload(self, ctx):
        return play("unload", self, ctx)

    @transition(source="transit")
    def scan(self, place):
        self.scans.append(place)
        play("scan", self, place)

    @transition(source="transit", target="transit")
    def reroute(self, place):
        self.scans.append(place)

    @transition(source="transit", target="unload", manual=False)
    def arrive(self):
        play("arrive", self, None)

    @transition(source=["transit", "unload"], target="depot", conditions=[lambda p: p.cleared])
    def release(self):
        pass

    @transition(source="unload", target="depot")
    def divert(self):
        play("divert", self, None)

    @transition(source=["depot", "unload"], target="dispatch")
    def resend(self):
        pass

    delivered = End()


class Tour(Workflow):
    """For compensation: a step, a connector that polls, and a connector."""

    ref = models.CharField(max_length=20, blank=True)
    charge_id = models.CharField(max_length=20, blank=True)
    deadline = models.DateTimeField(null=True, blank=True)

    @step(next="book", retry=Retry(2, 10), goto=["abandoned"])
    def reserve(self, ctx):
        return play("reserve", self, ctx)

    @reserve.compensation
    def unreserve(self, ctx):
        return play("unreserve", self, ctx)

    @connector(next="charge", retry=Retry(2, 10), poll=Poll(60, 60, "abandoned"))
    def book(self, ctx):
        return play("book", self, ctx)

    @book.compensation
    def cancel(self, ctx):
        return play("cancel", self, ctx)

    @connector(
        next="ready", retry=Retry(2, 10), goto=["abandoned"], timers=[Timeout(HOUR, to="lapsed")]
    )
    def charge(self, ctx):
        self.charge_id = f"ch_{ctx.idempotency_key[:8]}"
        return play("charge", self, ctx)

    @charge.compensation
    def refund(self, ctx):
        return play("refund", self, ctx)

    ready = Wait(
        timers=[
            Timeout(DAY, to="abandoned"),
            Timeout(at="deadline", to="lapsed"),
            Every(6 * HOUR, "greet", connector=True),
        ]
    )

    def greet(self, ctx):
        return play("greet", self, ctx)

    @transition(source="ready", target="travelled")
    def depart(self):
        play("depart", self, None)

    @transition(source=["ready", "charge"], target="charge")
    def recharge(self):
        pass

    @transition(source=["abandoned", "lapsed"], target="charge")
    def reopen(self):
        pass

    travelled = End()
    lapsed = End(success=False)


class Sms(Workflow):
    """For limits, in the calling thread."""

    @connector(next="log", rate=Rate(2, 60, name="carrier"))
    def text(self, ctx):
        return play("text", self, ctx)

    @text.compensation
    def recall(self, ctx):
        return play("recall", self, ctx)

    @step(next="urgent")
    def log(self, ctx):
        return play("log", self, ctx)

    @step(next="single", priority=5)
    def urgent(self, ctx):
        return play("urgent", self, ctx)

    @connector(next="sent", concurrency=1)
    def single(self, ctx):
        return play("single", self, ctx)

    sent = Wait(timers=[Timeout(DAY, to="done")])
    done = End()


class Voicemail(Workflow):
    @step(next="done", rate=Rate(2, 60, name="carrier"))
    def dial(self, ctx):
        return play("dial", self, ctx)

    done = End()


class Fetch(Workflow):
    """For real clusters: each connector calls the test's stand-in service."""

    url = models.CharField(max_length=100)

    def call(self, ctx):
        urlopen(f"{self.url}/{self.state}/{self.pk}/{ctx.attempt}", timeout=60).close()

    start = Wait()

    @transition(
        source="start",
        target=[
            Route("narrow", when=lambda fetch: fetch.pk % 3 == 0),
            Route("metered", when=lambda fetch: fetch.pk % 3 == 1),
            "free",
        ],
    )
    def begin(self):
        pass

    @connector(next="done", concurrency=3)
    def narrow(self, ctx):
        self.call(ctx)

    @connector(next="done", rate=Rate(10, 1))
    def metered(self, ctx):
        self.call(ctx)

    @connector(next="done")
    def free(self, ctx):
        self.call(ctx)

    done = End()


class Bid(Workflow):
    closes = models.DateTimeField(null=True)
    accepted = models.BooleanField(default=False)

    open = Wait(timers=[Timeout(at="closes", to="lapsed")])

    @transition(source="open", target="won")
    def accept(self):
        self.accepted = True

    won = End()
    lapsed = End(success=False)


class Grain(Workflow):
    @step(next="done", priority=100)
    def grind(self, ctx):
        pass

    done = End()
