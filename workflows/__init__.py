"""Durable workflows for Django. The base model is `workflows.models.Workflow`."""

from workflows.definition.declarations import (
    End,
    Every,
    Poll,
    Review,
    Route,
    Timeout,
    Wait,
)
from workflows.definition.decorators import connector, step, transition
from workflows.definition.handlers import Again, Context, Fail, Goto
from workflows.exceptions import (
    Ignore,
    NoMatchingRoute,
    PermanentError,
    RetryAfter,
    StaleRecord,
    TimeLimitExceeded,
    WorkerCrashed,
    WorkflowError,
)
from workflows.policy import Rate, Retry

__all__ = [
    "Again",
    "Context",
    "End",
    "Every",
    "Fail",
    "Goto",
    "Ignore",
    "NoMatchingRoute",
    "PermanentError",
    "Poll",
    "Rate",
    "Retry",
    "RetryAfter",
    "Review",
    "Route",
    "StaleRecord",
    "TimeLimitExceeded",
    "Timeout",
    "Wait",
    "WorkerCrashed",
    "WorkflowError",
    "connector",
    "step",
    "transition",
]
