"""A call on a user's copy of a record: lock, reload, keep the copy's edits, act, save."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import connections
from django_fsm.exceptions import InvalidTransition

from workflows.definition.declarations import Transition
from workflows.definition.graph import Graph
from workflows.engine import starting, transitions
from workflows.engine.history import Entry
from workflows.engine.hold import Hold, locked_row, locking, refuse_if_held
from workflows.engine.saving import engine_columns
from workflows.exceptions import StaleRecord, WorkflowError
from workflows.models import Trigger, snapshot
from workflows.models.identity import database_of, graph_of, record_key
from workflows.store import rows


@contextmanager
def calling(record: Any, expected_version: int | None = None) -> Iterator[Hold]:
    """Holds the record. Afterwards the copy is as stored, or if the block raises, as it was."""
    if record.pk is None or record._state.adding:
        raise WorkflowError(f"This {record._meta.label} has not been saved yet. Save it first.")
    db = database_of(record)
    graph, key = graph_of(record, db), record_key(record, record.pk, db)
    refuse_if_held(record, graph, key, connections[db])
    edits = _edits(record)
    restore = snapshot.checkpoint(record, edits)
    tx = locking(graph, db, record.pk)
    try:
        with tx:
            row = locked_row(tx, graph, record.pk)
            working = _reloaded(record, graph, db, row, edits)
            with Hold(tx, graph, working, key, tx.opened[1][0]) as hold:
                _require_version(hold, expected_version)
                before = snapshot.subset(snapshot.stored(working), edits)
                yield hold
            if working is not record:
                _absorb(record, snapshot.stored(working), {})
    except BaseException:
        if not tx.committed:
            restore()
        raise
    snapshot.distrust_until_commit(record, db, before)


def _edits(record: Any) -> dict[str, Any]:
    edits = snapshot.edits(record)
    if record.state_field in edits:
        raise WorkflowError(
            f"This copy of {record._meta.label} {record.pk} has a change of state, to "
            f"{edits[record.state_field]!r}, that is not saved. Save it or refresh it first."
        )
    return {name: value for name, value in edits.items() if name not in engine_columns(record)}


def _reloaded(record: Any, graph: Graph, db: str, row: Any, edits: Mapping[str, Any]) -> Any:
    """The copy itself, unless the row has a multi-table child, whose code must run."""
    reader = rows.reader(graph.model, db)
    if type(record) is graph.model:
        stored = dict(zip(reader.names, reader.values(row, connections[db]), strict=True))
        _absorb(record, stored, edits)
        record._state.db = db
        return record
    child = reader.build(row, connections[db])
    child.__dict__.update(edits)
    return child


def _absorb(record: Any, stored: Mapping[str, Any], edits: Mapping[str, Any]) -> None:
    values = record.__dict__
    for field in record._meta.concrete_fields:
        name = field.attname
        if name in edits or (name in values and not snapshot.differs(stored, name, values[name])):
            continue
        values[name] = stored[name]
        if field.is_relation and field.is_cached(record):
            field.delete_cached_value(record)
    record._workflow_stored = snapshot.take(stored, stored.values())


def _require_version(hold: Hold, expected: int | None) -> None:
    if expected is not None and hold.record.state_version != int(expected):
        raise StaleRecord(
            f"{hold} has moved since version {expected}, and is now in {hold.state!r}. "
            f"Load it again and decide anew."
        )


def may(user: Any, record: Any, name: str) -> bool:
    """Whether the user has the permission of the transition `name`, whatever the state."""
    transition = next(iter(record._workflow_moves[name]._django_fsm.transitions.values()))
    return bool(transition.has_perm(record, user))


def authorize(hold: Hold, name: str, by: Any) -> None:
    if by is None:
        return
    if not hasattr(by, "has_perm"):
        raise TypeError(f"by= takes the user who acts, not {by!r}.")
    if not may(by, hold.record, name):
        declared = hold.graph.transitions.get(name)
        why = " Only code or an event may run it." if declared and not declared.manual else ""
        raise PermissionDenied(f"{by} may not run {name!r} on {hold}.{why}")


def start(record: Any, *, by: Any = None, reason: str = "") -> bool:
    with calling(record) as hold:
        if hold.record.state_version:
            return False
        starting.start_stored(hold, by, reason)
    return True


def transition(
    record: Any, declared: Transition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    names = (name for name, one in record._workflow_graph.transitions.items() if one is declared)
    name = next(names, None)
    if name is None:
        # It has been overridden, and the override is calling it through `super()`.
        return declared.method(record, *args, **kwargs)
    arguments, positional = dict(kwargs), transitions.by_position(declared.method, args)
    by = arguments.pop("by", positional.get("by"))
    reason = arguments.pop("reason", positional.get("reason", ""))
    with calling(record, arguments.pop("expected_version", None)) as hold:
        admit(hold, name, by)
        entry = Entry(name, Trigger.MANUAL, actor=by, reason=reason)
        return transitions.run(hold, entry, args, arguments)


def admit(hold: Hold, name: str, by: Any) -> None:
    """Raises unless this user may run the transition now."""
    authorize(hold, name, by)
    if not hold.record.state_version:
        _start_for_call(hold, name)
    if refusal := transitions.refusal(hold, name):
        raise refusal


def _start_for_call(hold: Hold, name: str) -> None:
    """A move would leave an unstarted record in a step with no job, so its run starts first."""
    if not hold.record.should_start():
        raise InvalidTransition(
            f"{hold} is in {hold.state!r} but has not started, and its should_start() says no, so "
            f"{name!r} cannot run. To start it anyway, call its workflow.start().",
            object=hold.record,
        )
    starting.start_stored(hold)
