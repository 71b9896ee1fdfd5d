"""What happens in this process. prometheus-client adds the processes up through files."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core import checks
from prometheus_client import Counter, Histogram

from workflows import signals
from workflows.definition import registry
from workflows.exceptions import RetryAfter
from workflows.store.jobs import JobRow

logger = logging.getLogger("workflows")
DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"

TRANSITIONS = Counter(
    "workflows_transitions", "Moves that were committed.", ["workflow", "source", "target", "by"]
)
ATTEMPTS_FAILED = Counter(
    "workflows_attempts_failed", "Attempts that failed.", ["workflow", "step", "exception"]
)
FAILURES_OPENED = Counter(
    "workflows_failures_opened", "Failures that entered the inbox.", ["workflow", "step", "kind"]
)
HANDLER_SECONDS = Histogram(
    "workflows_handler_seconds",
    "How long handlers ran.",
    ["workflow", "step", "outcome"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600),
)


def install() -> None:
    signals.state_changed.connect(_state_changed)
    signals.attempt_failed.connect(_attempt_failed)
    signals.failure_opened.connect(_failure_opened)
    if timed not in signals.handler_wrappers:
        signals.handler_wrappers.append(timed)
    checks.register(check_directory)


def check_directory(**kwargs: Any) -> list[checks.CheckMessage]:
    if os.path.isdir(os.environ.get(DIRECTORY, "")):
        return []
    return [
        checks.Warning(
            f"{DIRECTORY} names no directory, so what workers count cannot be scraped.",
            hint="Set it in the environment to an empty directory that they may write to.",
            id="workflows_prometheus.W001",
        )
    ]


def _state_changed(sender: Any, source: str, target: str, triggered_by: str, **event: Any) -> None:
    TRANSITIONS.labels(sender._meta.label, source, target, triggered_by).inc()


def _attempt_failed(sender: Any, step: str, error: Any, **event: Any) -> None:
    ATTEMPTS_FAILED.labels(sender._meta.label, step, error.exception).inc()


def _failure_opened(sender: Any, failure: Any, **event: Any) -> None:
    FAILURES_OPENED.labels(sender._meta.label, failure.step, str(failure.kind)).inc()


@contextmanager
def timed(db: str, job: JobRow) -> Iterator[None]:
    began, outcome = time.perf_counter(), "raised"
    try:
        yield
        outcome = "returned"
    except RetryAfter:
        outcome = "deferred"
        raise
    finally:
        label, name = (
            registry.graphs()[job.model].model._meta.label,
            registry.tasks()[job.lane].name,
        )
        # A full or missing directory must not turn a call that succeeded into a failed one.
        try:
            HANDLER_SECONDS.labels(label, name, outcome).observe(time.perf_counter() - began)
        except OSError:
            logger.exception("A handler's duration could not be recorded.")
