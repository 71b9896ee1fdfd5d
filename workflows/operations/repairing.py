"""Brings started records' jobs in line with the code, after a change of it or `loaddata`.

A repair moves nothing. Each timer counts from when its record entered the state.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import OuterRef, Q, QuerySet
from django.utils import timezone

from workflows.definition.declarations import Every, Review, Timeout
from workflows.definition.graph import Graph, Kind, Task
from workflows.durations import seconds
from workflows.engine import census, history, inbox, timers
from workflows.engine.history import Entry
from workflows.engine.hold import Hold, locked
from workflows.models import Failure, History, Job, Trigger
from workflows.models.identity import all_rows
from workflows.models.queryset import record_pk
from workflows.operations.adopting import BATCH, Progress, matching, paced

_REASON = "Its jobs did not match the code."


class Lack(StrEnum):
    STEP = "step"  # in a step, with neither job nor failure
    TIMER = "timer"  # without a timer that the state has
    FAILURE = "failure"  # in a review, but not in the inbox
    REMOVAL = "removal"  # with a job for a step or timer that the state no longer has


@dataclass(frozen=True)
class Need:
    lack: Lack
    state: str
    # Which of the state's records have this need.
    condition: Any
    task: Task | None = None


@dataclass(frozen=True)
class Repair:
    graph: Graph
    db: str
    condition: Q

    def preview(self) -> Iterator[tuple[Need, int, int]]:
        """Each need that some records have: how many, and for how many a timer is already due."""
        for need in needs(self.graph):
            records = self.records_with(need)
            if count := records.count():
                overdue = _overdue(need.task)
                yield need, count, records.filter(overdue).count() if overdue else 0

    def records_with(self, need: Need) -> QuerySet[Any]:
        return self._started().filter(self._having(need))

    def count(self) -> int:
        return self._needy().count()

    def start(self, progress: Progress, *, size: int = BATCH, pace: float = 0) -> int:
        repaired = 0
        for pks in paced(self._needy(), size, pace):
            for pk in pks:
                try:
                    with locked(self.graph, self.db, pk) as hold:
                        repaired += _mend(hold)
                except ObjectDoesNotExist:
                    pass
                progress(1)
        return repaired

    def _started(self) -> QuerySet[Any]:
        return matching(self.graph, self.db, self.condition).filter(state_version__gt=0)

    def _having(self, need: Need) -> Q:
        return Q((self.graph.state_field, need.state)) & Q(need.condition)

    def _needy(self) -> QuerySet[Any]:
        return self._started().filter(reduce(or_, map(self._having, needs(self.graph))))


def needs(graph: Graph) -> Iterator[Need]:
    label, visit = graph.label, {"version": OuterRef("state_version")}
    for state, declared in graph.states.items():
        if graph.is_end(state):
            continue
        for task in graph.on_entry[state]:
            if task.kind is Kind.STEP:
                yield Need(Lack.STEP, state, census.lacks_work(graph), task)
            elif _ever_fires(task):
                # An action that has run, or given up, has left an entry in this visit.
                stayed = census.has(History, label, transition=task.name, from_state=state, **visit)
                job = census.has(Job, label, lane=task.lane, **visit)
                missing = Q(~job, ~census.has(Failure, label, lane=task.lane))
                yield Need(Lack.TIMER, state, missing & ~stayed if task.handler else missing, task)
        if isinstance(declared, Review):
            yield Need(Lack.FAILURE, state, ~census.has(Failure, label, kind__in=Failure.BLOCKING))
    for state in graph.states:
        left_over = _removed(graph, QuerySet(Job).filter(model=label, state=state))
        keys = left_over.values_list(record_pk(graph.model))
        yield Need(Lack.REMOVAL, state, Q(pk__in=keys))


def _ever_fires(task: Task) -> bool:
    timer = task.timer
    if not isinstance(timer, Every) or timer.until is None or callable(timer.until):
        return True
    return seconds(timer.interval) <= seconds(timer.until)


def _removed(graph: Graph, jobs: QuerySet[Job]) -> QuerySet[Job]:
    """A call that is unaccounted for stays, as its effect must not be forgotten."""
    gone = jobs.filter(kind__in=[Kind.STEP, Kind.TIMER], calling=False, worker=None)
    return gone.exclude(lane__in=graph.tasks)


def _overdue(task: Task | None) -> Q | None:
    timer, now = task and task.timer, timezone.now()
    if not timer:
        return None
    if isinstance(timer, Timeout) and timer.at:
        return Q((f"{timer.at}__lte", now))
    wait = timer.interval if isinstance(timer, Every) else timer.after or 0
    return Q(state_entered_at__lte=now - timedelta(seconds=seconds(wait)))


def _mend(hold: Hold) -> bool:
    graph, record = hold.graph, hold.record
    row = all_rows(graph.model, hold.db).filter(pk=record.pk)
    wanted = [need for need in needs(graph) if need.state == hold.state]
    found = [need for need in wanted if row.filter(need.condition).exists()]
    entered = record.state_entered_at.timestamp() if record.state_entered_at else time.time()
    entry = Entry("repair", Trigger.MANUAL, reason=_REASON)
    for need in found:
        if need.lack is Lack.REMOVAL:
            _removed(graph, hold.rows(Job)).delete()
            inbox.close(hold, [one for one in inbox.of_kind(hold, Failure.Kind.STRAY) if one.lane])
        elif need.task is None:
            review = graph.states[hold.state]
            assert isinstance(review, Review)
            cause = inbox.review_cause(hold, review, "", entry, None)
            inbox.open_failure(hold, Failure.Kind.REVIEW, cause)
        elif need.lack is Lack.STEP:
            hold.schedule(need.task, time.time())
        elif job := timers.first_job(hold, need.task, entered):
            hold.schedule(need.task, **job)
    if found:
        history.note(hold, entry)
    return bool(found)
