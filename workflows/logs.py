"""Turns the engine's signals into log records, with fields for a log pipeline to index."""

import logging
from typing import Any

from django.db.models import Model
from django.dispatch import Signal, receiver

from workflows import signals
from workflows.errors import ErrorInfo

logger = logging.getLogger("workflows")
MOVE_LEVEL = logging.DEBUG


def is_heard(signal: Signal, level: int) -> bool:
    """Whether sending it would run any code: a log at this level, or a receiver besides ours."""
    return len(signal.receivers) > 1 or logger.isEnabledFor(level)


def attempt_level(*, will_retry: bool) -> int:
    """An attempt that another follows is routine; the last one is worth a warning."""
    return logging.INFO if will_retry else logging.WARNING


@receiver(signals.state_changed)
def _state_changed(record: Model, source: str, target: str, **event: Any) -> None:
    if logger.isEnabledFor(MOVE_LEVEL):
        fields = {
            "workflow": record._meta.label,
            "record": str(record.pk),
            "source": source,
            "target": target,
            "transition": event["transition"],
            "triggered_by": event["triggered_by"],
        }
        message = "%(workflow)s %(record)s: %(source)r to %(target)r"
        logger.log(MOVE_LEVEL, message, fields, extra=fields)


@receiver(signals.attempt_failed)
def _attempt_failed(record: Model, step: str, attempt: int, error: ErrorInfo, **event: Any) -> None:
    level = attempt_level(will_retry=event["will_retry"])
    if logger.isEnabledFor(level):
        fields = {
            "workflow": record._meta.label,
            "record": str(record.pk),
            "step": step,
            "attempt": attempt,
            "error": error.message,
            "exception": error.exception,
            "fingerprint": error.fingerprint,
            "will_retry": event["will_retry"],
        }
        logger.log(
            level,
            "%(workflow)s %(record)s: attempt %(attempt)s of %(step)r failed: %(error)s",
            fields,
            extra=fields,
            exc_info=event["exception"],
        )


@receiver(signals.failure_opened)
def _failure_opened(sender: type[Model], failure: Any, **event: Any) -> None:
    fields = {
        "workflow": sender._meta.label,
        "record": failure.record,
        "step": failure.step,
        "kind": str(failure.kind),
        "state": failure.state,
        "error": failure.message,
        "exception": failure.exception,
        "fingerprint": failure.fingerprint,
        "outcome_unknown": failure.outcome_unknown,
    }
    logger.error(
        "%(workflow)s %(record)s needs an operator at %(step)r: %(error)s",
        fields,
        extra=fields,
        exc_info=event["exception"],
    )
