"""What is stored. It is read at each scrape, and is the same whichever process answers."""

import os
from collections.abc import Iterable, Iterator

from django.db import Error
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from workflows.contrib.prometheus import counters
from workflows.definition import registry
from workflows.engine import census
from workflows.models.identity import all_rows
from workflows.operations import health

_DATABASE = ["database"]
_WORKFLOW = [*_DATABASE, "workflow"]
_STATE = [*_WORKFLOW, "state"]
_GAUGES = {
    "up": ("Whether the database could be read.", _DATABASE),
    "workers": ("Live workers.", _DATABASE),
    "stalled": ("Whether work is overdue with no worker alive.", _DATABASE),
    "failures_open": ("Failures in the inbox.", _WORKFLOW),
    "stranded": ("Started records in an unknown state, or in a step with no job.", _WORKFLOW),
    "records": ("Records in each state but the ends.", _STATE),
    "backlog": ("Jobs that are due and unclaimed.", _STATE),
    "running": ("Jobs that are claimed.", _STATE),
    "oldest_wait_seconds": ("How long the first due job has waited.", _STATE),
    "paused": ("Whether the step is paused.", _STATE),
}
Sample = tuple[str, list[str], float]


class StoredState(Collector):
    def describe(self) -> Iterable[Metric]:
        """So that registering it makes no query."""
        return _families().values()

    def collect(self) -> Iterable[Metric]:
        families = _families()
        for db in registry.databases():
            try:
                samples = [*_of_database(db), ("up", [db], 1)]
            except Error:
                counters.logger.exception("The metrics of %r could not be read.", db)
                samples = [("up", [db], 0)]
            for name, labels, value in samples:
                families[name].add_metric(labels, value)
        return families.values()


def _families() -> dict[str, GaugeMetricFamily]:
    return {
        name: GaugeMetricFamily(f"workflows_{name}", text, labels=labels)
        for name, (text, labels) in _GAUGES.items()
    }


def _of_database(db: str) -> Iterator[Sample]:
    pulse = health.pulse(db)
    yield "workers", [db], len(pulse.workers)
    yield "stalled", [db], pulse.stalled
    for graph in census.graphs_on(db):
        report, about = health.of_workflow(all_rows(graph.model, db)), [db, graph.model._meta.label]
        yield "failures_open", about, report.failures.value
        yield "stranded", about, (report.total("stranded") + report.total("jobless")).value
        for state in report.states:
            labels = [*about, state.name]
            if state.known and not state.is_end:
                yield "records", labels, state.records.value
            if graph.on_entry.get(state.name):
                yield "backlog", labels, state.backlog.value
                yield "running", labels, state.running
                yield "oldest_wait_seconds", labels, state.oldest_wait or 0
            if state.is_step:
                yield "paused", labels, bool(state.pause)


def everything(stored: Collector | None = None) -> CollectorRegistry:
    """The gauges, with the counters of every process that shares this one's directory."""
    found = CollectorRegistry()
    found.register(stored or StoredState())
    if counters.DIRECTORY in os.environ:
        MultiProcessCollector(found)  # type: ignore[no-untyped-call]
    return found
