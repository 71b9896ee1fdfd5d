"""The frozen graph that the engine, the checks, the admin and the diagrams all read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from workflows.conf import config
from workflows.definition.declarations import (
    Condition,
    End,
    State,
    Step,
    Timeout,
    Timer,
    Transition,
)
from workflows.definition.handlers import Handler
from workflows.durations import seconds
from workflows.policy import Retry

FAILED = "failed"
ABANDONED = "abandoned"


class Kind(StrEnum):
    """What a job does."""

    STEP = "step"
    TIMER = "timer"
    UNDO = "undo"
    EVENT = "event"  # delivers a kept event
    EXPIRY = "expiry"  # ends a kept event's wait
    LATE = "late"  # accounts for a result that came after its job was gone
    CHORE = "chore"  # belongs to no record


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """One kind of work that a workflow has. Its jobs queue in one lane."""

    lane: str
    kind: Kind
    graph_label: str
    # The state that it belongs to; empty for work on a record in any state.
    state: str = ""
    # What history and failures call it: the step, the timer's action, the compensation.
    name: str
    handler: Handler | None = None
    connector: bool = False
    retry: Retry = field(default_factory=Retry)
    timer: Timer | None = None
    # For a step and its compensation: the step, whose limits and pause they share.
    step: Step | None = None

    @cached_property
    def gate(self) -> str:
        return lane_name(self.graph_label, self.state) if self.step else self.lane

    @cached_property
    def limited(self) -> bool:
        return bool(self.step and (self.step.concurrency or self.step.rate))

    @cached_property
    def overlaps(self) -> bool:
        """Whether a worker may have several of its jobs under way, as `engine.overlap` does."""
        return not (self.limited or self.connector or self.kind is Kind.CHORE)

    @property
    def time_limit(self) -> float:
        declared = self.step or self.timer
        if declared is None or declared.time_limit is None:
            return config().TIME_LIMIT
        return seconds(declared.time_limit)


def lane_name(label: str, state: str, part: str = "") -> str:
    """`shop.order/charge` for a step, and `shop.order/charge/undo` for other work of its state."""
    return f"{label}/{state}/{part}" if part else f"{label}/{state}"


class Via(StrEnum):
    NEXT = "next"
    GOTO = "goto"
    POLL = "poll"
    ON_ERROR = "on_error"
    TIMEOUT = "timeout"
    TRANSITION = "transition"
    PLAIN = "plain"  # a hand-written `django_fsm.transition`
    RETRY = "retry_to"


@dataclass(frozen=True)
class Edge:
    """A declared way between two states. The ways to `failed` and `abandoned` are implied."""

    source: str
    target: str
    via: Via
    name: str = ""
    when: Condition | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Graph:
    model: Any
    # The concrete model's `label_lower`, under which its jobs, history and failures are stored.
    label: str
    state_field: str
    initial: str
    states: Mapping[str, State]
    # (attribute, state name, declaration) as written, duplicates included, without built-ins.
    declared: tuple[tuple[str, str, State], ...]
    transitions: Mapping[str, Transition]
    edges: tuple[Edge, ...]
    tasks: Mapping[str, Task]

    def is_end(self, state: str) -> bool:
        return isinstance(self.states.get(state), End)

    def task(self, state: str, part: str = "") -> Task | None:
        return self.tasks.get(lane_name(self.label, state, part))

    def errand(self, kind: Kind) -> Task:
        """One of the tasks that every workflow has, which belong to no state."""
        return self.tasks[lane_name(self.label, "", kind)]

    @cached_property
    def on_entry(self) -> Mapping[str, tuple[Task, ...]]:
        """For each state, the tasks that get a job when a visit begins; its step comes first."""
        entry = [task for task in self.tasks.values() if task.kind in (Kind.STEP, Kind.TIMER)]
        return {name: tuple(task for task in entry if task.state == name) for name in self.states}

    @cached_property
    def deadlines(self) -> tuple[tuple[str, Task], ...]:
        """Each `Timeout(at=)`, with the field that it reads."""
        return tuple(
            (task.timer.at, task)
            for task in self.tasks.values()
            if isinstance(task.timer, Timeout) and task.timer.at
        )

    def reachable(self, starts: Iterable[str], without: Iterable[Via] = ()) -> set[str]:
        """`starts`, and every state that declared edges lead to from them."""
        skipped = set(without)
        found = set(starts)
        frontier = set(found)
        while frontier:
            frontier = {
                edge.target
                for edge in self.edges
                if edge.source in frontier and edge.via not in skipped
            } - found
            found |= frontier
        return found
