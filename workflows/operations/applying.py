"""Carries out a bulk action on one part's records, in few round trips."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import InterfaceError, OperationalError, connections
from django.utils.datastructures import MultiValueDict
from django_fsm.exceptions import InvalidTransition

from workflows.definition.graph import Graph
from workflows.engine import transitions
from workflows.engine.history import Entry
from workflows.engine.hold import Hold, locked
from workflows.exceptions import StaleRecord
from workflows.models import Event, Execution, Failure, History, Trigger
from workflows.models.identity import all_rows, record_key
from workflows.operations import arguments, repeats
from workflows.operations.calling import admit
from workflows.operations.parts import Item, Part
from workflows.operations.resolving import abandon_held, dismiss_held, retry_held
from workflows.operations.tally import Tally, why_skipped
from workflows.store.transaction import Transaction

__all__ = ["RESOLVED", "Instruction", "Tally", "apply", "apply_part"]

RESOLVED = "Its failure had already been resolved."
_DELETED = why_skipped(ObjectDoesNotExist())


@dataclass(frozen=True)
class Instruction:
    """`action` is "retry", "abandon", "dismiss" or a transition's name.

    `options` is JSON: `replay` or `compensate`, or for a transition its form's data, as lists.
    """

    action: str
    by: Any = None
    reason: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.by is not None and not hasattr(self.by, "has_perm"):
            raise TypeError(f"by= takes the user who acts, not {self.by!r}.")
        if self.action == "retry" and self.options.get("fresh"):
            raise ValueError("A fresh key can repeat a side effect, so it is for one record only.")

    def carry_out(self, hold: Hold, item: Item) -> None:
        who = {"by": self.by, "reason": self.reason}
        if self.action == "retry":
            retry_held(hold, only=item.failures, **who, **self.options)
        elif self.action == "abandon":
            abandon_held(hold, **who, **self.options)
        elif self.action == "dismiss":
            dismiss_held(hold, only=item.failures, **who)
        else:
            self._transition(hold, item)

    def _transition(self, hold: Hold, item: Item) -> None:
        name, declared = self.action, hold.graph.transitions[self.action]
        admit(hold, name, self.by)
        if item.seen is not None and not declared.routes:
            repeats.refuse(hold.rows(History), name, item.seen)
        form = arguments.bind(declared, hold.record, MultiValueDict(dict(self.options)))
        if not form.is_valid():
            raise InvalidTransition(f"The form was not valid for it: {', '.join(form.errors)}.")
        entry = Entry(name, Trigger.MANUAL, actor=self.by, reason=self.reason)
        transitions.run(hold, entry, (), arguments.of_form(declared, form))


def apply(
    instruction: Instruction, parts: Iterable[Part], progress: Callable[[int], object] | None = None
) -> Tally:
    """Does it all in this process, a transaction a part. `progress` gets each part's size."""
    tally = Tally()
    for part in parts:
        with Transaction(part.db):
            busy = apply_part(instruction, part, tally)
        for item in busy:
            _alone(instruction, part, item, tally)
        if progress:
            progress(len(part.items))
    return tally


def apply_part(instruction: Instruction, part: Part, tally: Tally) -> list[Item]:
    """Call it in a transaction. Returns the items whose records someone else has locked."""
    graph = part.graph
    if graph is None:
        for item in part.items:
            tally.pass_over("Its workflow is no longer installed.", part.workflow, item.key)
        return []
    rows = all_rows(graph.model, part.db).filter(pk__in=[item.key for item in part.items])
    # Waiting for one record while holding the others could deadlock.
    free = _keys(rows.select_for_update(no_key=True, skip_locked=True))
    stored = free if len(free) == len(part.items) else _keys(rows)
    for item in part.items:
        if item.key not in stored:
            tally.pass_over(_DELETED, part.workflow, item.key)
    ours = part._replace(items=[item for item in part.items if item.key in free])
    if together := _together(instruction, graph, ours):
        tally.add(together)
    else:
        for item in ours.items:
            _alone(instruction, part, item, tally)
    return [item for item in part.items if item.key in stored and item.key not in free]


def _keys(rows: Any) -> set[str]:
    return {record_key(rows.model, pk, rows.db) for pk in rows.values_list("pk", flat=True)}


def _together(instruction: Instruction, graph: Graph, part: Part) -> Tally | None:
    """All under one savepoint. None, with nothing done, if any of them raises."""
    if instruction.action in graph.transitions:
        return None  # The project's own method must not run twice.
    tally = Tally()
    try:
        with Transaction(part.db) as tx:
            holds = _holds(tx, graph, [item.key for item in part.items])
            for item in part.items:
                with holds[item.key] as hold:
                    if why := _outdated(hold, item):
                        tally.pass_over(why, part.workflow, item.key)
                    else:
                        instruction.carry_out(hold, item)
                        tally.done += 1
            _check_constraints(tx)
    except Exception as error:
        if _meets_every_record(error):
            raise
        return None
    return tally


def _alone(instruction: Instruction, part: Part, item: Item, tally: Tally) -> None:
    graph = part.graph
    assert graph
    try:
        with locked(graph, part.db, graph.model._meta.pk.to_python(item.key)) as hold:
            if not (why := _outdated(hold, item)):
                instruction.carry_out(hold, item)
                _check_constraints(hold.tx)
    except Exception as error:
        if _meets_every_record(error):
            raise
        why = why_skipped(error)
    if why:
        tally.pass_over(why, part.workflow, item.key)
    else:
        tally.done += 1


def _meets_every_record(error: Exception) -> bool:
    """Whether the database is at fault, and not the record."""
    return isinstance(error, OperationalError | InterfaceError)


def _outdated(hold: Hold, item: Item) -> str:
    if item.version is not None and hold.record.state_version != item.version:
        return why_skipped(StaleRecord())
    if item.failures is not None and not any(one.pk in item.failures for one in hold.failures):
        return RESOLVED
    return ""


def _check_constraints(tx: Transaction) -> None:
    """So that one record's broken foreign key cannot fail the commit of the others."""
    tx.flush()
    if connections[tx.db].vendor == "postgresql":  # SQLite would scan every table.
        connections[tx.db].check_constraints()


def _holds(tx: Transaction, graph: Graph, keys: Sequence[str]) -> dict[str, Hold]:
    """A hold on each of these locked records, in four queries."""
    about = {"model": graph.label, "record__in": keys}
    failures = defaultdict(list)
    for failure in all_rows(Failure, tx.db).filter(**about).order_by("id"):
        failures[failure.record].append(failure)
    events = all_rows(Event, tx.db).filter(status=Event.Status.KEPT, **about)
    results = all_rows(Execution, tx.db).filter(
        outcome=Execution.Outcome.RETURNED, accounted=False, **about
    )
    kept = set(events.values_list("record", flat=True))
    loose = Counter(results.values_list("record", flat=True))
    holds = {}
    for record in all_rows(graph.model, tx.db).filter(pk__in=keys).order_by():
        key = record_key(graph.model, record.pk, tx.db)
        holds[key] = Hold(tx, graph, record, key, (key in failures, key in kept, loose[key]))
        holds[key].failures = failures[key]
    return holds
