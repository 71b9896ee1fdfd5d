"""A span for each run of a handler, linked to the span in which its run was started.

A link and not a parent: a run may last for months, and no backend keeps a trace open so long.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from workflows import signals
from workflows.definition import registry
from workflows.errors import capture
from workflows.exceptions import RetryAfter
from workflows.models import History, Trigger
from workflows.models.identity import all_rows
from workflows.store.jobs import JobRow

tracer = trace.get_tracer("workflows")
_PROPAGATOR = TraceContextTextMapPropagator()


def install() -> None:
    if spanned not in signals.handler_wrappers:
        signals.handler_wrappers.append(spanned)
        signals.trace_sources.append(current_trace)


def current_trace() -> str:
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier)
    return carrier.get("traceparent", "")


@contextmanager
def spanned(db: str, job: JobRow) -> Iterator[None]:
    label, name = registry.graphs()[job.model].model._meta.label, registry.tasks()[job.lane].name
    attributes: dict[str, str | int] = {
        "workflow.name": label,
        "workflow.record": job.record,
        "workflow.state": job.state,
        "workflow.step": name,
        "workflow.kind": job.kind,
        "workflow.attempt": job.attempt,
    }
    with tracer.start_as_current_span(
        f"{label}.{name}",
        Context(),
        trace.SpanKind.CONSUMER,
        attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        if span.is_recording() and (origin := _origin(db, job)).is_valid:
            span.add_link(origin)
        try:
            yield
        except RetryAfter as deferral:
            span.set_attribute("workflow.retry_after", deferral.seconds)
            raise
        except BaseException as error:
            _record(span, error, name)
            raise


def _origin(db: str, job: JobRow) -> trace.SpanContext:
    connection = connections[db]
    was_closed = connection.connection is None
    entries = all_rows(History, db).filter(model=job.model, record=job.record)
    first = entries.filter(triggered_by=Trigger.INITIAL).order_by().values_list("trace", flat=True)
    try:
        carrier = {"traceparent": "".join(first[:1])}
    finally:
        # A connector's thread holds no connection during its call.
        if was_closed:
            connection.close()
    return trace.get_current_span(_PROPAGATOR.extract(carrier)).get_span_context()


def _record(span: trace.Span, error: BaseException, name: str) -> None:
    """The error as the inbox has it, with credentials masked."""
    info = capture(error, name)
    span.set_attribute("error.type", info.exception)
    span.set_status(trace.StatusCode.ERROR, info.message)
    details = {"type": info.exception, "message": info.message, "stacktrace": info.traceback}
    span.add_event("exception", {f"exception.{key}": text for key, text in details.items()})
