"""Whatever people, events, time and other services do, in whatever order, the books balance."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
import time_machine
from django_fsm import TransitionNotAllowed

from tests.apps.timing import models
from tests.apps.timing.models import DAY, HOUR, Tour
from tests.support.runs import fresh
from tests.time.helpers import from_now
from workflows import Again, Fail, Goto, Ignore, PermanentError, RetryAfter
from workflows.testing import advance, drain

SEEDS = range(30)
UNDOES = {"refund": "charge", "cancel": "book"}


class World:
    """Plays every handler, and keeps its own account of what the calls did."""

    def __init__(self, seed, traveller):
        self.traveller = traveller
        self.random = random.Random(seed)
        self.tour = Tour.objects.create()
        self.calm = False
        self.log = []
        # The keys of the charges that took effect, and for each undone key, its undoings' keys.
        self.charged = set()
        self.undone = defaultdict(set)
        self.in_flight = []
        self.skipped = set()
        # The last visit to `abandoned` that was told to undo nothing.
        self.left_standing = None
        self.deliveries = Counter()

    def play(self, name, record, ctx):
        chance = self.random
        self.log.append((name, ctx and ctx.idempotency_key[:4]))
        if name in UNDOES or name == "unreserve":
            assert not self.in_flight, "a compensation ran beside a call"
            self.undone[ctx.original_key].add(ctx.idempotency_key)
        elif name == "charge":
            assert ctx.idempotency_key not in self.undone or ctx.idempotency_key in self.skipped
        if self.calm:
            outcome = None
        else:
            errors = [TimeoutError(), PermanentError(), RetryAfter(30)]
            special = {"book": [Again()] * 3, "charge": [Goto("abandoned")], "depart": [Ignore()]}
            fail = [] if name == "depart" or name in UNDOES or name == "unreserve" else [Fail("no")]
            outcome = chance.choice([*[None] * 7, *errors, *fail, *special.get(name, [])])
        if name == "charge" and not isinstance(outcome, PermanentError | RetryAfter):
            self.charged.add(ctx.idempotency_key)
        if name in ("book", "charge", "greet") and not self.calm and chance.random() < 0.3:
            self.in_flight.append(name)
            for _ in range(chance.randint(1, 3)):
                self.act()
            self.in_flight.pop()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def act(self):
        chance, tour = self.random, fresh(self.tour)
        name = chance.choice(["depart", "recharge", "recharge", "reopen", "reopen"])
        actions = {
            "drain": lambda: drain(crash_after=chance.choice([None, "charge", "refund"])),
            "wait": lambda: self.wait(chance.choice([10, 60, 60, 600])),
            "wait long": lambda: self.wait(chance.choice([HOUR, 7 * HOUR, DAY])),
            "send": lambda: self.send(tour, name),
            "call": lambda: getattr(tour, name)(),
            "abandon": lambda: self.abandon(tour),
            "retry": lambda: tour.retry(replay=chance.random() < 0.8),
            "dismiss": lambda: self.dismiss(tour),
            "deadline": lambda: Tour.objects.update(deadline=from_now(hours=chance.randint(-1, 9))),
        }
        (action,) = chance.choices(list(actions), [3, 4, 1, 3, 2, 2, 3, 1, 0.5])
        self.log.append((action, name, tour.state))
        with suppress(TransitionNotAllowed, TimeoutError, PermanentError, RetryAfter, Ignore):
            actions[action]()
        self.check()

    def wait(self, seconds):
        if self.in_flight or self.random.random() < 0.3:
            # As after an outage, all falls due at once.
            self.traveller.shift(seconds)
            drain()
        else:
            advance(seconds, shift=self.random.choice([None, self.traveller.shift]))

    def send(self, tour, name):
        key, expires = self.random.randrange(12), self.random.choice([None, 30])
        result = tour.workflow.send(name, key=key, expires=expires)
        assert (result == "duplicate") == bool(self.deliveries[key])
        self.deliveries[key] += 1

    def abandon(self, tour):
        compensate = self.random.random() < 0.8
        tour.abandon(compensate=compensate)
        if not compensate:
            self.left_standing = tour.state_version

    def dismiss(self, tour):
        refs = tour.workflow.failures.filter(kind="compensation").values("ref")
        self.skipped.update(
            tour.workflow.executions.filter(pk__in=refs).values_list("key", flat=True)
        )
        tour.workflow.dismiss()

    def check(self):
        tour = fresh(self.tour)
        run = tour.workflow
        history = list(run.history)
        assert [entry.from_state for entry in history[1:]] == [e.to_state for e in history[:-1]]
        assert (history[-1].to_state, history[-1].version) == (tour.state, tour.state_version)
        # An assertion that fails in a handler shows here.
        assert {entry.exception.rpartition(".")[2] for entry in history} <= {
            *("", "TimeoutError", "PermanentError", "RetryAfter")
        }
        jobs = run.jobs.filter(version=tour.state_version)
        kinds = set(run.failures.values_list("kind", flat=True))
        assert jobs.filter(kind="step").count() == (tour.state in ("reserve", "book", "charge"))
        assert ("review" in kinds) == (tour.state == "failed")
        lanes = list(jobs.filter(kind__in=["timer", "undo", "event"]).values_list("lane"))
        assert len(lanes) == len(set(lanes))
        if run.executions.filter(undo="due"):
            assert tour.state == "abandoned"
            assert (
                "compensation" in kinds
                or run.jobs.filter(kind="undo")
                or run.jobs.filter(calling=True)
            )
        assert all(len(keys) == 1 for keys in self.undone.values()), "undone twice"
        events = Counter(run.events.values_list("status", flat=True))
        assert events.total() == len(+self.deliveries)
        assert events["applied"] == sum(entry.triggered_by == "event" for entry in history)

    def settle(self):
        """With the outside world healthy again, an operator ends the run and undoes it."""
        self.calm, run = True, self.tour.workflow
        for _ in range(30):
            advance(HOUR)
            tour = fresh(self.tour)
            if run.retriable:
                tour.retry()
            elif not tour._workflow_graph.is_end(tour.state):
                tour.abandon()
            elif not run.jobs:
                return tour
        raise AssertionError("The run does not come to rest.")


@pytest.mark.django_db
@pytest.mark.parametrize("seed", SEEDS)
def test_every_charge_is_applied_undone_or_shown(seed, monkeypatch):
    # With the clock stopped, a seed always gives the same run.
    with time_machine.travel(from_now(), tick=False) as traveller:
        world = World(seed, traveller)
        monkeypatch.setattr(models, "play", world.play)
        try:
            for _ in range(25):
                world.act()
            tour = world.settle()
            world.check()
        finally:
            print(*world.log, sep="\n")

    run = tour.workflow
    journal = {execution.key: execution for execution in run.executions}
    assert all(journal[key].outcome != "refused" for key in world.charged)
    shown = set(run.failures.values_list("key", flat=True))
    for execution in journal.values():
        if execution.outcome == "returned":
            assert execution.accounted or execution.key in shown
    if tour.state == "abandoned" and tour.state_version != world.left_standing:
        assert world.charged <= {*world.undone, *world.skipped}
    kept = run.events.filter(status="kept").values_list("name", flat=True)
    assert not any(tour._workflow_graph.transitions[name].leaves(tour.state) for name in kept)
