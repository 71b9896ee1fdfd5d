"""Compares the code with the stored records, exactly, so that the result can gate a deploy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db import connections
from django.db.models import Count, Q, QuerySet

from workflows.definition import registry
from workflows.definition.graph import Graph, Kind
from workflows.engine import census
from workflows.models import Failure, Job
from workflows.models.identity import all_rows
from workflows.operations.renaming import renamed_lane
from workflows.operations.repairing import Lack, Repair, needs


@dataclass(frozen=True)
class Finding:
    workflow: str
    state: str
    count: int
    problem: str
    cure: str
    # Whether these records would never finish.
    stranded: bool = True


@dataclass
class Pending:
    """What migrations that are not applied yet are going to do."""

    # {(label, state): the state that its records will be in}, where they keep their jobs.
    renamed: dict[tuple[str, str], str] = field(default_factory=dict)
    # Each (label, state) that will be emptied, and each label that will go.
    vacated: set[tuple[str, str]] = field(default_factory=set)
    retired: set[str] = field(default_factory=set)

    def empties(self, label: str, state: str) -> bool:
        return label in self.retired or (label, state) in self.vacated | self.renamed.keys()

    def lane_after(self, label: str, lane: str) -> str:
        for (owner, old), new in self.renamed.items():
            lane = renamed_lane(lane, label, old, new) if owner == label else lane
        return lane


def audit(db: str, pending: Pending) -> Iterator[Finding]:
    tables = set(connections[db].introspection.table_names())
    if Job._meta.db_table not in tables:
        return  # The engine itself arrives with this deploy.
    lanes = all_rows(Job, db).exclude(kind=Kind.CHORE).values_list("model", "state", "lane")
    jobs = {tuple(about): count for *about, count in lanes.annotate(Count("id")).order_by()}
    for graph in census.graphs_on(db):
        if _is_migrated(graph, db, tables):
            yield from _unknown_states(graph, db, pending)
            yield from _unmet_needs(graph, db, pending, jobs)
            yield from _dead_ends(graph, db, pending)
    yield from _unknown_work(db, pending, jobs)


def _is_migrated(graph: Graph, db: str, tables: set[str]) -> bool:
    """A model that becomes a workflow with this deploy has no runs yet."""
    owner = graph.model._meta.get_field("state_version").model
    if not {graph.model._meta.db_table, owner._meta.db_table} <= tables:
        return False
    with connections[db].cursor() as cursor:
        columns = connections[db].introspection.get_table_description(cursor, owner._meta.db_table)
    return any(column.name == "state_version" for column in columns)


def _unknown_states(graph: Graph, db: str, pending: Pending) -> Iterator[Finding]:
    started: QuerySet[Any] = census.own_rows(all_rows(graph.model, db)).filter(state_version__gt=0)
    for state in census.stored_states(graph, db):
        if state in graph.states or pending.empties(graph.label, state):
            continue
        if count := started.filter(**{graph.state_field: state}).count():
            name = graph.model.__name__
            cure = (
                f"Add RenameState({name!r}, {state!r}, ...) or MoveRecords({name!r}, {state!r}, "
                f"...) to a migration, or put the state back."
            )
            yield _finding(graph, state, count, "in a state that the code does not have", cure)


def _unmet_needs(
    graph: Graph, db: str, pending: Pending, jobs: Mapping[tuple[str, ...], int]
) -> Iterator[Finding]:
    repair = f"`manage.py workflows adopt {graph.model._meta.label} --repair`"
    arriving = {
        pending.lane_after(label, lane)
        for label, _state, lane in jobs
        if pending.lane_after(label, lane) != lane
    }
    for need in needs(graph):
        if need.lack is Lack.REMOVAL or pending.empties(graph.label, need.state):
            continue
        if need.task and need.task.lane in arriving:
            continue
        if not (count := Repair(graph, db, Q()).records_with(need).count()):
            continue
        if need.lack is Lack.TIMER:
            problem = f"without the timer {need.task and need.task.lane!r}"
            yield _finding(graph, need.state, count, problem, f"To add it, run {repair}.", False)
        else:
            step = need.lack is Lack.STEP
            problem = "in a step, with no job" if step else "in a review, but not in the inbox"
            yield _finding(graph, need.state, count, problem, f"Run {repair} with this code.")


def _dead_ends(graph: Graph, db: str, pending: Pending) -> Iterator[Finding]:
    failures = all_rows(Failure, db).filter(model=graph.label, state__in=graph.states)
    lost = failures.exclude(retry_to__in=["", *graph.states]).values_list("state", "retry_to")
    for state, target, count in lost.annotate(Count("id")).order_by("state", "retry_to"):
        if not pending.empties(graph.label, target):
            problem = f"whose retry would go to {target!r}, which the code does not have"
            cure = f"Add RenameState or MoveRecords for {target!r} to a migration, or abandon them."
            yield _finding(graph, state, count, problem, cure)


def _unknown_work(
    db: str, pending: Pending, jobs: Mapping[tuple[str, ...], int]
) -> Iterator[Finding]:
    gone: dict[str, int] = {}
    for (label, state, lane), count in sorted(jobs.items()):
        graph = registry.graphs().get(label)
        if pending.empties(label, state) or pending.lane_after(label, lane) in registry.tasks():
            continue
        if graph is None:
            gone[label] = gone.get(label, 0) + count
        elif state in graph.states:
            cure = (
                f"Put it back; if a state was renamed, add RenameState to a migration; or drop "
                f"those jobs with `manage.py workflows adopt {graph.model._meta.label} --repair`."
            )
            problem = f"with a job for {lane!r}, which the code does not have"
            yield _finding(graph, state, count, problem, cure)
    failures = all_rows(Failure, db).exclude(model__in=[*registry.graphs(), *pending.retired])
    for label, count in failures.values_list("model").annotate(Count("id")).order_by():
        gone[label] = max(gone.get(label, 0), count)
    for label, count in gone.items():
        cure = "Add RenameWorkflow or DeleteWorkflow to a migration, or install its app."
        yield Finding(label, "", count, "of a workflow that the code does not have", cure)


def _finding(graph: Graph, *details: Any) -> Finding:
    return Finding(graph.model._meta.label, *details)
