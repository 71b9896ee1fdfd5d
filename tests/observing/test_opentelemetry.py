import json

import pytest
from django.conf import settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.apps.core import script
from tests.apps.depot.helpers import hampers
from tests.apps.depot.models import Hamper
from tests.support.waiting import wait_until
from workflows import RetryAfter, signals
from workflows.contrib.opentelemetry import spans
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


@pytest.fixture
def finished(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(spans, "tracer", provider.get_tracer("workflows"))
    monkeypatch.setattr(signals, "handler_wrappers", [])
    monkeypatch.setattr(signals, "trace_sources", [])
    spans.install()
    return lambda: [span for span in exporter.get_finished_spans() if span.name != "POST /"]


@pytest.mark.parametrize("start", [Hamper.objects.create, lambda: hampers(1)[0]])
def test_each_handler_has_a_span_linked_to_the_request_that_started_the_run(start, finished):
    inside = []
    script.plan("book_courier", lambda record: inside.append(trace.get_current_span().name))
    with spans.tracer.start_as_current_span("POST /") as request:
        hamper = start()
    drain()
    assert [span.name for span in finished()] == ["depot.Hamper.weigh", *inside]
    for span in finished():
        assert [link.context.span_id for link in span.links] == [request.context.span_id]
        assert (span.parent, span.attributes["workflow.record"]) == (None, str(hamper.pk))


def test_a_failed_attempt_is_an_error_with_credentials_masked_and_a_deferral_is_none(finished):
    script.plan("book_courier", RetryAfter(1), OSError("at https://bob:hunter2@courier.test/"))
    hampers(1)
    advance(120)
    _weigh, deferred, failed, passed = finished()
    assert [span.status.is_ok for span in (deferred, failed, passed)] == [True, False, True]
    assert failed.attributes["error.type"] == "builtins.OSError"
    assert "courier.test" in failed.to_json()
    assert "hunter2" not in failed.to_json()
    assert (passed.attributes["workflow.attempt"], list(passed.links)) == (2, [])


EXPORTING = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

provider = TracerProvider()
exporter = ConsoleSpanExporter(out=open({path!r}, "a"), formatter=lambda s: s.to_json(None) + "\\n")
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=50))
trace.set_tracer_provider(provider)
"""


@pytest.mark.django_db(transaction=True)
def test_the_link_reaches_the_workers_of_a_real_cluster(finished, cluster, tmp_path):
    exported = tmp_path / "spans"
    (tmp_path / "exporting.py").write_text(EXPORTING.format(path=str(exported)))
    with spans.tracer.start_as_current_span("POST /") as request:
        Hamper.objects.create()
    apps = [*settings.INSTALLED_APPS, "exporting", "workflows.contrib.opentelemetry"]
    cluster(settings={"INSTALLED_APPS": apps}, env={"PYTHONPATH": str(tmp_path)})
    wait_until(lambda: exported.read_text().count("\n") == 2)
    links = [json.loads(line)["links"][0] for line in exported.read_text().splitlines()]
    assert {int(link["context"]["span_id"], 16) for link in links} == {request.context.span_id}
