"""`@step`, `@connector` and `@transition`."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from workflows.definition.declarations import (
    Condition,
    Permission,
    Poll,
    Step,
    Target,
    Timer,
    Transition,
    as_routes,
)
from workflows.definition.handlers import Handler
from workflows.durations import Duration
from workflows.policy import Rate, Retry

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class StepOptions(TypedDict, total=False):
    name: str
    initial: bool
    retry: Retry
    on_error: str
    goto: Sequence[str]
    poll: Poll
    timers: Sequence[Timer]
    time_limit: Duration
    priority: int
    concurrency: int
    rate: Rate


def step(next: Target | None = None, **options: Unpack[StepOptions]) -> Callable[[Handler], Step]:
    """A state whose handler runs in a transaction that holds the record's lock."""
    return _declare(next, options, connector=False)


def connector(
    next: Target | None = None, **options: Unpack[StepOptions]
) -> Callable[[Handler], Step]:
    """A state whose handler runs outside any transaction: for HTTP, mail and payments."""
    return _declare(next, options, connector=True)


def _declare(
    target: Target | None, options: StepOptions, *, connector: bool
) -> Callable[[Handler], Step]:
    decorator = "connector" if connector else "step"
    if callable(target):
        raise TypeError(f"@{decorator} needs to know what follows: write @{decorator}(next=...).")
    if unknown := options.keys() - StepOptions.__optional_keys__:
        raise TypeError(
            f"@{decorator} has no option {min(unknown)!r}. "
            f"It takes next, {', '.join(StepOptions.__annotations__)}."
        )
    return lambda handler: Step(
        handler=handler, connector=connector, next=as_routes(target), **options
    )


class BoundTransition(Protocol[P, R_co]):
    """A type checker cannot add keywords to a signature, so with them the rest goes unchecked."""

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, by: Any, **kwargs: Any) -> R_co: ...
    @overload
    def __call__(self, *args: Any, reason: str, **kwargs: Any) -> R_co: ...
    @overload
    def __call__(self, *args: Any, expected_version: int | None, **kwargs: Any) -> R_co: ...


def transition(
    source: str | Sequence[str] = "*",
    target: Target | None = None,
    *,
    conditions: Sequence[Condition] = (),
    permission: Permission | None = None,
    form: type | None = None,
    manual: bool = True,
    custom: Mapping[str, Any] | None = None,
    retry: Retry | None = None,
) -> Callable[[Callable[Concatenate[Any, P], R_co]], BoundTransition[P, R_co]]:
    """A move that a person, your code or an event makes. With no target, the record stays."""
    if callable(source):
        raise TypeError("@transition needs its states: write @transition(source=..., target=...).")
    sources = [source] if isinstance(source, str) else source

    def declare(method: Callable[..., Any]) -> Any:
        return entry_point(
            Transition(
                method=method,
                sources=tuple(map(str, sources)),
                routes=as_routes(target),
                conditions=conditions,
                permission=permission,
                form=form,
                manual=manual,
                custom=custom or {},
                retry=retry,
            )
        )

    return declare


def entry_point(declared: Transition) -> Any:
    """The method that users call in place of the one that they wrote."""

    @wraps(declared.method)
    def call(record: Any, /, *args: Any, **kwargs: Any) -> Any:
        return record._call_transition(declared, args, kwargs)

    call.__dict__.update(_workflow_transition=declared, alters_data=True)
    return call
