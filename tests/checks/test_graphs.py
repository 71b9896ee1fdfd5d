import django_fsm
import pytest
from django.db import models

from tests.checks.support import assert_reports, codes, declare, go, handler
from workflows import (
    End,
    Every,
    Fail,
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
from workflows.checks import check_workflows_together
from workflows.models import Workflow


def move(source="a", target="done", **options):
    return transition(source, target, **options)(lambda self: None)


def waiting(*timers, **members):
    return {"a": Wait(timers=list(timers)), "leave": move(), "remind": handler, **members}


def plain(source, target):
    return django_fsm.transition("state", source, target)(lambda self: None)


def sometimes(to="done"):
    return Route(to, when=lambda record: record.pk)


async def later(self, ctx=None): ...


def generator(self, ctx):
    yield


# What is wrong: (the members, the code, words of the message).
MISTAKES = {
    "misspelt next": (lambda: {"a": go("dnoe")}, "E201", "'a'", "next='dnoe'", "mean 'done'?"),
    "next in capitals": (lambda: {"a": go("DONE")}, "E201", "mean 'done'?"),
    "misspelt on_error": (lambda: {"a": go(on_error="faild")}, "E201", "on_error=", "'failed'?"),
    "unknown goto": (lambda: {"a": go(goto=["zzz"])}, "E201", "goto='zzz'", "one of: a, done"),
    "unknown then": (lambda: {"a": go(poll=Poll(1, 2, "don"))}, "E201", "Poll(then='don')"),
    "unknown timeout": (lambda: waiting(Timeout(1, to="don")), "E201", "Timeout(to='don')"),
    "unknown source": (lambda: {"a": go(), "t": move("zzz")}, "E201", "'t'", "source='zzz'"),
    "unknown target": (lambda: {"a": go(), "t": move("*", "don")}, "E201", "'t'", "target='don'"),
    "unknown plain source": (lambda: {"a": go(), "t": plain("zzz", "a")}, "E201", "source='zzz'"),
    "unknown retry_to": (
        lambda: {"a": go(on_error="r"), "r": Review(retry_to="zzz")},
        "E201",
        "retry_to='zzz'",
    ),
    "attribute for name": (lambda: {"a": go(), "done": End(name="paid")}, "E201", "mean 'paid'?"),
    "goto as a string": (lambda: {"a": go(goto="done")}, "E202", "goto=['done']"),
    "no way on": (lambda: {"a": go(None)}, "E203", "'a'", "next="),
    "route after the last": (lambda: {"a": go(["done", sometimes("a")])}, "E204", "never tried"),
    "same in a transition": (lambda: waiting(t=move("a", ["done", "a"])), "E204", "'t'"),
    "only conditions": (lambda: {"a": go([sometimes()])}, "E205", "'a'"),
    "only conditions and a reminder": (
        lambda: {"a": go([sometimes()], timers=[Timeout(1, action="x")]), "x": handler},
        "E205",
    ),
    "unreachable": (lambda: {"a": go(), "b": go()}, "W206", "'b'"),
    "dead end": (lambda: {"a": go(goto=["b"]), "b": Wait()}, "E207", "'b'"),
    "loop that only fails out": (
        lambda: {"a": go(goto=["b"]), "b": go("b", on_error="r"), "r": Review()},
        "E207",
        "'b'",
    ),
    "on_error to itself": (lambda: {"a": go(on_error="a")}, "E208", "a -> a"),
    "on_error cycle": (
        lambda: {"a": go(on_error="b"), "b": go(on_error="c"), "c": go(on_error="b")},
        "E208",
        "b -> c -> b",
    ),
    "review by a route": (lambda: {"a": go(goto=["r"]), "r": Review()}, "E209", "'r'", "from 'a'"),
    "review by a timeout": (lambda: waiting(Timeout(1, to="r"), r=Review()), "E209", "retry_to"),
    "review first": (lambda: {"a": Review(), "t": move()}, "E209", "initial"),
    "class for a state": (lambda: {"a": go(), "b": End}, "E101", "b = End()"),
    "two initial": (lambda: {"a": go(initial=True), "b": go(initial=True)}, "E102", "'a', 'b'"),
    "one name twice": (lambda: {"a": go(), "b": End(name="done")}, "E103", "'b', 'done'"),
    "slash": (lambda: {"a": go(name="in/out")}, "E104", "'in/out'"),
    "failed as an end": (lambda: {"a": go(), "failed": End()}, "E105", "Review"),
    "abandoned as a wait": (lambda: {"a": go(), "abandoned": Wait()}, "E105", "End"),
    "bare timer": (lambda: {"a": go(timers=Timeout(1, to="done"))}, "E301", "timers=["),
    "timer on an end": (lambda: {"a": go(), "done": End(timers=[Timeout(1, to="a")])}, "E302"),
    "no time": (lambda: waiting(Timeout(to="done")), "E303", "neither after= nor at="),
    "two times": (lambda: waiting(Timeout(1, at="state_entered_at", to="done")), "E303", "both"),
    "nothing to do": (lambda: waiting(Timeout(1)), "E303", "neither to= nor action="),
    "two things to do": (lambda: waiting(Timeout(1, to="done", action="remind")), "E303", "both"),
    "retried move": (lambda: waiting(Timeout(1, to="done", retry=Retry(2))), "E304", "'a'"),
    "move as a connector": (lambda: waiting(Timeout(1, to="done", connector=True)), "E304"),
    "misspelt field": (
        lambda: waiting(Timeout(at="due", to="done"), due_at=models.DateTimeField()),
        "E305",
        "mean 'due_at'?",
    ),
    "date field": (lambda: waiting(Timeout(at="due", to="done"), due=models.DateField()), "E305"),
    "misspelt action": (lambda: waiting(Every(1, "remnid")), "E306", "mean 'remind'?"),
    "transition as action": (lambda: waiting(Every(1, "leave")), "E306", "Timeout(to="),
    "function as action": (lambda: waiting(Every(1, handler)), "E306", "action='handler'"),
    "no ctx": (lambda: {"a": step("done")(lambda self: None)}, "E401", "(self, ctx)"),
    "action with no ctx": (lambda: waiting(Every(1, "x"), x=lambda self: None), "E401", "'a'"),
    "generator": (lambda: {"a": step("done")(generator)}, "E401", "yield"),
    "async step": (lambda: {"a": step("done")(later)}, "E402", "@connector"),
    "async action": (lambda: waiting(Every(1, "x"), x=later), "E402", "connector=True"),
    "async transition": (lambda: waiting(t=transition("a", "done")(later)), "E402", "'t'"),
    "value as condition": (lambda: {"a": go([Route("a", when=True), "done"])}, "E403", "True"),
    "async condition": (lambda: waiting(t=move(conditions=[later])), "E403", "later"),
    "bare condition": (lambda: waiting(t=move(conditions=bool)), "E403", "conditions=["),
    "until of nothing": (lambda: waiting(Every(1, "remind", until=lambda: 1)), "E403"),
    "bare codename": (lambda: waiting(t=move(permission="ok")), "E405", "'checks.ok'"),
    "no form": (lambda: waiting(t=move(form=dict)), "E405", "form="),
    "retried wait": (lambda: {"a": Wait(retry=Retry(2)), "t": move()}, "E502", "'a'", "Wait"),
    "retried end": (lambda: {"a": go(), "done": End(retry=Retry(2))}, "E502", "'done'"),
    "retried review": (lambda: {"a": go(), "failed": Review(retry=Retry(2))}, "E502"),
    "retried transition": (lambda: waiting(t=move(retry=Retry(2))), "E502", "'t'"),
}

NONSENSE = {
    "retry=3": {"retry": 3},
    "max_attempts=0": {"retry": Retry(0)},
    "max_attempts=2.5": {"retry": Retry(2.5)},
    "max_attempts=True": {"retry": Retry(True)},
    "initial_interval=-1": {"retry": Retry(2, -1)},
    "initial_interval='5'": {"retry": Retry(2, "5")},
    "backoff_coefficient=0.5": {"retry": Retry(2, 1, 0.5)},
    "maximum_interval=inf": {"retry": Retry(maximum_interval=float("inf"))},
    "jitter=nan": {"retry": Retry(jitter=float("nan"))},
    "give_up_on=[": {"retry": Retry(give_up_on=[KeyError])},
    "time_limit=0": {"time_limit": 0},
    "priority='high'": {"priority": "high"},
    "concurrency=0": {"concurrency": 0},
    "rate=5": {"rate": 5},
    "Rate(per=0)": {"rate": Rate(1, 0)},
    "Rate(count=0)": {"rate": Rate(0, 1, "named")},
    "poll=5": {"poll": 5},
    "Poll(limit=0)": {"poll": Poll(1, 0, "done")},
    "Poll(then=None)": {"poll": Poll(1, 1, None)},
    "Timeout(after='3d')": {"timers": [Timeout("3d", to="done")]},
    "Every(interval=0)": {"timers": [Every(0, "remind")]},
    "Every(until='due')": {"timers": [Every(1, "remind", until="due")]},
    "max_attempts=-1": {"timers": [Every(1, "remind", retry=Retry(-1))]},
}

SOUND = {
    "conditions with on_error": lambda: {"a": go([sometimes()], on_error="done")},
    "conditions with a timeout": lambda: {"a": go([sometimes()], timers=[Timeout(0, to="done")])},
    "only goto": lambda: {"a": go(None, goto=["done"])},
    "review after a handler": lambda: {
        "a": go(on_error="b"),
        "b": go("r"),
        "r": Review(),
    },
    "review with retry_to": lambda: {"a": go(goto=["r"]), "r": Review(retry_to="a")},
    "step that always fails": lambda: {"a": go(goto=["b"]), "b": go("failed")},
    "step behind its own failed": lambda: {"a": go(), "failed": Review(retry_to="b"), "b": go()},
    "transition out of failed": lambda: {"a": go(), "t": move("failed", "b"), "b": go()},
    "transition out of abandoned": lambda: {"a": go(), "t": move("abandoned", "b"), "b": go()},
    "step behind Fail": lambda: {
        "a": step("done")(lambda self, ctx: Fail("no", retry_to="b")),
        "b": go(),
    },
    "hand-written way out": lambda: {"a": Wait(), "t": plain("a", "done")},
    "async connector": lambda: {"a": connector("done")(later)},
    "async connector action": lambda: waiting(Every(1, "x", connector=True), x=later),
    "reserved word by name=": lambda: {"a": go(name="save")},
    "retry for ever": lambda: {"a": go(retry=Retry(None, 0, 1, 0, 0.5, KeyError))},
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_message_with_the_model_the_state_and_a_hint(mistake):
    members, code, *words = MISTAKES[mistake]
    assert_reports(declare(**members()).check(), code, "checks.Thing", *words)


@pytest.mark.parametrize("written", NONSENSE)
def test_a_nonsense_option_is_quoted_with_what_it_takes(written, isolated):
    model = declare(a=go(**NONSENSE[written]), remind=handler)
    found = model.check() + check_workflows_together(isolated.get_app_configs())
    assert_reports(found, "E501", "'a'", written, "It takes")


@pytest.mark.parametrize("shape", SOUND)
def test_a_sound_graph_raises_no_alarm(shape):
    assert declare(**SOUND[shape]()).check() == []


def test_independent_mistakes_are_reported_together():
    model = declare(a=go("dnoe", retry=Retry(0)), b=step("done")(later))
    assert sorted(codes(model.check())) == ["E201", "E402", "E501"]


def test_a_model_with_no_states_is_refused():
    class Empty(Workflow):
        pass

    assert_reports(Empty.check(), "E101", "no states")


def test_a_step_has_one_compensation_of_its_own_manner():
    class Thing(Workflow):
        @step("done")
        def a(self, ctx): ...

        @a.compensation
        def first(self, ctx): ...

        @a.compensation
        async def second(self, ctx): ...

        done = End()

    assert codes(Thing.check()) == ["E402", "E404"]


def test_one_rate_name_with_two_rates_is_refused_across_models(isolated):
    declare("First", a=go(rate=Rate(5, 60, "api")))
    declare("Same", a=go(rate=Rate(5, 60.0, "api")))
    declare("Unnamed", a=go(rate=Rate(1, 1)))
    declare("Other", b=go(rate=Rate(6, 60, "api")))
    found = check_workflows_together(isolated.get_app_configs())
    assert_reports(found, "E503", "checks.Other", "'b'", "checks.First.a")
