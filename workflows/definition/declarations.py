"""States, routes and timers, as written in a model's body.

They hold whatever they are given. The system checks judge it, so that one run of
`manage.py check` reports every mistake with its model and state.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar, overload

from django.db.models import Model

from workflows.definition.handlers import Context, Handler
from workflows.durations import Duration
from workflows.exceptions import WorkflowError
from workflows.policy import Rate, Retry

Condition = Callable[[Any], object]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    to: str
    when: Condition | None = None


Target = str | Route | Sequence[str | Route]


def as_routes(target: Target | None) -> tuple[Route, ...]:
    if target is None:
        return ()
    routes = target if isinstance(target, list | tuple) else [target]
    return tuple(
        Route(str(route.to), route.when) if isinstance(route, Route) else Route(str(route))
        for route in routes
    )


@dataclass(frozen=True)
class Poll:
    """Run `every` so often while the handler returns `Again()`; after `limit` runs go to `then`."""

    every: Duration
    limit: int
    then: str


@dataclass(frozen=True)
class Timeout:
    """Fires once a visit: `after` a duration, or `at` the time in a field."""

    after: Duration | None = None
    _: KW_ONLY
    at: str | None = None
    to: str | None = None
    action: str | None = None
    connector: bool = False
    retry: Retry | None = None
    time_limit: Duration | None = None


@dataclass(frozen=True)
class Every:
    """Repeats while the visit lasts, or `until` a duration has passed or a condition holds."""

    interval: Duration
    action: str
    _: KW_ONLY
    until: Duration | Condition | None = None
    connector: bool = False
    retry: Retry | None = None
    time_limit: Duration | None = None


Timer = Timeout | Every


@dataclass(frozen=True, kw_only=True, eq=False)
class State:
    name: str | None = None
    initial: bool = False
    timers: Sequence[Timer] = ()
    # Only a step may have one. The others take it so that the check can explain why not.
    retry: Retry | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Wait(State):
    """Waits for a manual transition, an event or a timer."""


@dataclass(frozen=True, eq=False)
class Review(State):
    """Waits for an operator, under an open failure."""

    retry_to: str | None = None


@dataclass(frozen=True, eq=False)
class End(State):
    success: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Step(State):
    """What `@step` and `@connector` make of a method."""

    handler: Handler
    connector: bool
    next: tuple[Route, ...]
    on_error: str | None = None
    goto: Sequence[str] = ()
    poll: Poll | None = None
    time_limit: Duration | None = None
    priority: int = 0
    concurrency: int | None = None
    rate: Rate | None = None

    def compensation(self, method: H) -> H:
        """Marks the method that undoes this step when the record is abandoned."""
        method._workflow_undoes = self.handler.__name__  # type: ignore[attr-defined]
        return method

    @overload
    def __get__(self, record: Model, owner: type) -> Callable[[Context], Any]: ...
    @overload
    def __get__(self, record: object, owner: type) -> "Step": ...
    def __get__(self, record: object, owner: type) -> Any:
        return self if record is None else _BoundHandler(self, record)

    def __call__(self, record: Any, ctx: Context | None = None) -> Any:
        """Only an overriding handler may call this one, as `super().charge(ctx)`."""
        name = self.handler.__name__
        if ctx is None or record._workflow_running != name:
            raise WorkflowError(
                f"{record._meta.label}.{name} is a handler, which only the engine calls, when "
                f"the record is in that state. In a test, use workflows.testing.drain()."
            )
        return self.handler(record, ctx)


@dataclass(frozen=True)
class _BoundHandler:
    step: Step
    record: Any
    alters_data = True

    def __call__(self, ctx: Context | None = None) -> Any:
        return self.step(self.record, ctx)


Permission = str | Callable[[Any, Any], bool]


@dataclass(frozen=True, kw_only=True, eq=False)
class Transition:
    """What `@transition` makes of a method. Sources may hold django-fsm's "*" and "+"."""

    method: Callable[..., Any]
    sources: tuple[str, ...]
    routes: tuple[Route, ...]
    conditions: Sequence[Condition] = ()
    permission: Permission | None = None
    form: type | None = None
    manual: bool = True
    custom: Mapping[str, Any] = field(default_factory=dict)
    retry: Retry | None = None

    def leaves(self, state: str) -> bool:
        if state in self.sources or "*" in self.sources:
            return True
        return "+" in self.sources and all(route.to != state for route in self.routes)
