"""What holds for any graph, any outcomes and any operator, and for any retry policy."""

import random
from contextlib import contextmanager, suppress
from itertools import pairwise

import pytest
from django.apps import apps
from django.db import connection, transaction
from django_fsm import TransitionNotAllowed
from hypothesis import given
from hypothesis import strategies as st

import workflows as w
from tests.apps.core.models import Stubborn
from tests.support.runs import fresh
from workflows import policy
from workflows.checks import check_workflow
from workflows.definition import registry
from workflows.definition.declarations import Step
from workflows.definition.routing import ConditionError
from workflows.models import Failure, Trigger, Workflow
from workflows.testing import advance


class World:
    """A random graph, with random handlers and a random operator, all from one seed."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.seed = seed
        # Handlers give up once it is spent, so a cycle of steps cannot run for ever.
        self.fuel = 0

    def maybe(self, value, chance=0.5):
        return value if self.dice.random() < chance else None

    def members(self):
        dice = self.dice
        names = [f"s{number}" for number in range(dice.randint(2, 6))]

        def target():
            return dice.choice([*names, *names, "done", "lost", "abandoned"])

        def routes():
            guarded = w.Route(target(), when=lambda record: self.holds())
            return dice.choice([[target()], [guarded, target()], [guarded], [guarded]])

        def retry():
            return w.Retry(dice.randint(1, 3), dice.choice([0, 5]))

        def timers():
            action = {"action": "nudge", "connector": dice.random() < 0.5, "retry": retry()}
            choices = [w.Timeout(60, to=target()), w.Timeout(20, **action), w.Every(25, **action)]
            return [timer for timer in choices if dice.random() < 0.25]

        members = {"nudge": self.handler("nudge")}
        for name in names:
            kind = dice.choice([w.step, w.step, w.connector, w.connector, w.Wait, w.Review])
            if kind is w.Wait:
                members[name] = w.Wait(timers=timers())
            elif kind is w.Review:
                members[name] = w.Review(retry_to=self.maybe(target()), timers=timers())
            else:
                goto, ways = target(), routes()
                # Where no route matches and there is no on_error, the record stays in its step.
                rescue = [w.Timeout(90, to=target())] if isinstance(ways[-1], w.Route) else []
                members[name] = kind(
                    ways,
                    retry=retry(),
                    on_error=self.maybe(target()),
                    goto=[goto],
                    poll=w.Poll(5, 3, target()),
                    timers=timers() + rescue,
                )(self.handler(name, w.Goto(goto), w.Again(), w.Fail("no", retry_to=target())))
                if dice.random() < 0.4:
                    undo = f"undo_{name}"
                    members[undo] = members[name].compensation(self.handler(undo))
        for name in ("push", "pull", "poke"):
            sources = dice.choice(["*", dice.sample([*names, "failed", "done"], 2)])
            members[name] = w.transition(sources, self.maybe(routes(), 0.8))(lambda record: None)
        return {**members, "done": w.End(), "lost": w.End(success=False)}

    def holds(self):
        if self.dice.random() < 0.05:
            raise LookupError("a condition broke")
        return self.dice.random() < 0.5

    def handler(self, name, *directives):
        def run(record, ctx):
            self.fuel -= 1
            if self.fuel < 0:
                return w.Fail("out of fuel")
            if record._workflow_hold is None and self.dice.random() < 0.25:
                self.operate(fresh(record))  # While this call is in flight.
            errors = [OSError(), OSError(), w.PermanentError(), w.RetryAfter(3), "broken sql"]
            outcome = self.dice.choice([*[None] * 8, *directives, *errors, w.Fail("no"), 42])
            if outcome == "broken sql":
                connection.cursor().execute("SELECT no_such_column")
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        run.__name__ = name
        return run

    def operate(self, record):
        dice, move = self.dice, self.dice.choice(["push", "pull", "poke"])
        calls = [
            *[lambda: record.retry(replay=dice.random() < 0.7, fresh=dice.random() < 0.2)] * 4,
            *[getattr(record, move)] * 2,
            lambda: record.workflow.send(move, expires=self.maybe(30)),
            lambda: record.abandon(compensate=dice.random() < 0.8),
            record.workflow.dismiss,
            record.workflow.run_now,
            record.save,
        ]
        with suppress(TransitionNotAllowed, w.NoMatchingRoute, ConditionError):
            dice.choice(calls)()

    def work(self, graph):
        self.fuel = 25
        connectors = [task.name for task in graph.tasks.values() if task.connector]
        advance(
            self.dice.choice([0, 0, 6, 70]),
            until=self.maybe(self.dice.choice(list(graph.states)), 0.3),
            crash_after=self.maybe(connectors and self.dice.choice(connectors), 0.3) or None,
        )

    @contextmanager
    def installed(self):
        """A model that passes the checks. It borrows a table that has only the engine's columns."""
        while True:
            meta = type("Meta", (), {"managed": False, "db_table": Stubborn._meta.db_table})
            body = {"__module__": Stubborn.__module__, "Meta": meta, **self.members()}
            model = type(f"Random{self.seed}", (Workflow,), body)
            try:
                if not any(one.is_serious() for one in check_workflow(model._workflow_graph)):
                    yield model
                    return
            finally:
                del apps.all_models["core"][model._meta.model_name]
                apps.clear_cache()
                registry.forget()


def assert_sound(record):
    record, graph = fresh(record), record._workflow_graph
    history = list(record.workflow.history)
    assert (history[0].from_state, history[0].to_state) == ("", graph.initial)
    assert (history[-1].to_state, history[-1].version) == (record.state, record.state_version)
    declared = {(edge.source, edge.target) for edge in graph.edges}
    for earlier, entry in pairwise(history):
        assert entry.from_state == earlier.to_state
        assert entry.version - earlier.version in ({1}, {0, 1})[entry.from_state == entry.to_state]
        if entry.version != earlier.version and entry.transition != "retry":
            implied = entry.to_state in ("failed", "abandoned")
            assert implied or (entry.from_state, entry.to_state) in declared

    jobs = record.workflow.jobs
    steps = jobs.filter(kind="step", version=record.state_version).count()
    blocked = record.workflow.failures.filter(kind__in=Failure.BLOCKING).count()
    state = graph.states[record.state]
    if isinstance(state, Step):
        assert steps + blocked == 1
    else:
        assert (steps, blocked) == (0, isinstance(state, w.Review))
    assert not jobs.exclude(worker=None).exists()
    return history


@pytest.mark.django_db
def test_history_is_an_unbroken_chain_and_no_record_in_a_step_is_stranded():
    triggers, kinds = set(), set()
    for seed in range(30):
        print("seed", seed)
        world = World(seed)
        with world.installed() as model, transaction.atomic():
            # The operator's copies go stale as the runs move on.
            records = [model.objects.create() for _ in range(2)]
            for _turn in range(12):
                world.work(model._workflow_graph)
                for record in records:
                    assert_sound(record)
                    kinds.update(record.workflow.failures.values_list("kind", flat=True))
                    world.operate(record)
                    triggers.update(entry.triggered_by for entry in assert_sound(record))
            transaction.set_rollback(True)
    # The seeds must reach the rare paths, or the above proves little.
    assert triggers == set(Trigger.values)
    assert kinds >= {"review", "stuck"}


durations = st.floats(0, 1e9) | st.integers(0, 10**9)
policies = st.builds(
    w.Retry,
    max_attempts=st.none() | st.integers(1, 20),
    initial_interval=durations,
    backoff_coefficient=st.floats(1, 1e6) | st.integers(1, 10),
    maximum_interval=st.none() | durations,
    give_up_on=st.sampled_from([(), KeyError, (OSError, KeyError)]),
)
retries = st.integers(0, 10) | st.integers(0, 10**6)
targets = st.none() | st.just("handler")


@given(policies, retries)
def test_delays_start_at_the_interval_never_shrink_and_stay_under_the_ceiling(retry, number):
    ceiling = min(limit for limit in (retry.maximum_interval, 365 * 86400) if limit is not None)
    assert retry.delay(0) == min(retry.initial_interval, ceiling)
    assert retry.delay(0) <= retry.delay(number) <= retry.delay(number + 1) <= ceiling


@given(st.integers(1, 100), st.integers(1, 3), st.integers(0, 8), st.floats(0, 2))
def test_jitter_adds_at_most_its_fraction_to_the_formula(first, coefficient, number, jitter):
    exact = first * coefficient**number
    assert w.Retry(5, first, coefficient).delay(number) == exact
    jittered = w.Retry(5, first, coefficient, jitter=jitter).delay(number)
    assert exact <= jittered <= exact * (1 + jitter)


def decide(error, retry, attempt, on_error, deferrals=0):
    return policy.decide(
        error, retry, attempt=attempt, deferrals=deferrals, on_error=on_error, last_resort="failed"
    )


@given(policies, targets)
def test_an_ordinary_error_gets_exactly_its_attempts_and_then_its_error_path(retry, on_error):
    for attempt in range(1, retry.max_attempts or 50):
        again = policy.RunAgain(retry.delay(attempt - 1), uses_attempt=True)
        assert decide(ValueError(), retry, attempt, on_error) == again
    if retry.max_attempts:
        last = decide(ValueError(), retry, retry.max_attempts, on_error)
        assert last == policy.GiveUp(on_error or "failed")


@given(policies, st.integers(1, 30), targets)
def test_a_permanent_error_is_never_retried(retry, attempt, on_error):
    for error in (w.PermanentError(), w.WorkerCrashed(), *[KeyError()] * bool(retry.give_up_on)):
        assert decide(error, retry, attempt, on_error) == policy.GiveUp(on_error or "failed")
    assert decide(w.NoMatchingRoute(), retry, attempt, on_error) == policy.GiveUp(on_error)


@given(policies, st.integers(1, 30), st.floats(-1e12, 1e12), st.integers(0, 99))
def test_retry_after_is_free_a_hundred_times_and_then_an_ordinary_error(retry, attempt, wait, used):
    free = policy.RunAgain(sorted([0, wait, 365 * 86400])[1], uses_attempt=False)
    assert decide(w.RetryAfter(wait), retry, attempt, None, used) == free
    ordinary = decide(ValueError(), retry, attempt, None)
    assert decide(w.RetryAfter(wait), retry, attempt, None, 100 + used) == ordinary
