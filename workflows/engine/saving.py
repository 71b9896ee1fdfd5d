"""What happens beneath `save()`: only edits are written, and no write bypasses the run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from django.db import connections
from django.db.models import Model
from django.db.models.signals import post_save
from django.utils import timezone

from workflows.definition import registry
from workflows.engine import compensation, starting, timers, visits
from workflows.engine.history import Entry
from workflows.engine.hold import locked, refuse_if_held
from workflows.exceptions import StaleRecord, WorkflowError
from workflows.models import Trigger, Workflow, snapshot
from workflows.models.identity import all_rows, database_of, graph_of, record_key
from workflows.store import rows
from workflows.store.transaction import Transaction, run

# As Django lists them: (field, None, value).
Values = Sequence[tuple[Any, Any, Any]]
# What `_do_update` returns for one updated row, in a form that suits Django 5.2 and 6.
UPDATED = [()]


def engine_columns(model: Any) -> tuple[str, str, str]:
    return model.state_field, "state_version", "state_entered_at"


@cache
def deadline_fields(model: Any) -> frozenset[str]:
    return frozenset(field for graph in registry.family(model) for field, _ in graph.deadlines)


def insert_row(
    record: Any, table: Any, db: str, returning: Sequence[Any], insert: Callable[[], Any]
) -> Any:
    """Inserts one table's row of the record. With the last of them, its run starts."""
    # A rollback of an earlier insert is taken into account before this one replaces it.
    snapshot.stored(record)
    snapshot.doubt_insert([record], db)
    if table is record._meta.get_field(record.state_field).model:
        record._workflow_starting = starting.prepare(record, db)
    if table is not record._meta.concrete_model or not vars(record).pop("_workflow_starting", 0):
        return _note_inserted(record, table, returning, insert())
    with Transaction(db, savepoint=False) as tx:
        returned = _note_inserted(record, table, returning, insert())
        starting.start_inserted(tx, record)
    return returned


def _note_inserted(record: Any, table: Any, returning: Sequence[Any], returned: Any) -> Any:
    if returned:
        record.__dict__.update(zip((f.attname for f in returning), returned[0], strict=False))
    names = (field.attname for field in table._meta.local_concrete_fields)
    values = {name: vars(record)[name] for name in names if name in vars(record)}
    snapshot.update(record, {**values, snapshot.INSERTED: True})
    return returned


def update_row(
    record: Any,
    table: Any,
    db: str,
    pk: Any,
    values: Values,
    update_fields: Any,
    returning: Sequence[Any],
    update: Callable[[Values], Any],
) -> Any:
    """Updates one table's row of the record. `update` is Django's own way to write `values`."""

    def write(chosen: Values) -> Any:
        query = None if returning or not chosen else rows.update(table, pk, chosen, connections[db])
        if query is None:
            return update(chosen)
        if hold and hold.moving and _is_unobserved(record.__class__):
            hold.tx.later(query)
            return UPDATED
        return run(db, query)[0] and UPDATED

    hold = record._workflow_hold
    before = _known_values(record, table, db, pk)
    edited = [value for value in values if snapshot.is_edit(before, value[0], value[2])]
    if hold and hold.moving:
        result = write(edited) if edited else UPDATED
        _note_written(record, edited, returning, result)
        return result

    own = engine_columns(record)
    moved = bool(before) and any(field.attname == own[0] for field, _, _ in edited)
    edited = [value for value in edited if value[0].attname not in own]
    if not before and _is_gaining_child(record, table, db, pk):
        result = write(edited)
    elif moved:
        result = _save_with_move(record, db, before, edited, write)
    elif any(field.attname in deadline_fields(record.__class__) for field, _, _ in edited):
        result = _save_with_deadline(record, db, edited, write)
    else:
        result = UPDATED if hold and not edited else write(edited)
    if not result:
        if before and before.get(snapshot.INSERTED, True) and not record._state.adding:
            raise StaleRecord(f"{record._meta.label} {pk} was deleted after this copy was loaded.")
        return result
    if update_fields and before and not hold:
        _write_named_fields(record, table, db, before, values, edited)
    _note_written(record, edited, returning, result)
    if not before:
        _adopt_row(record, table, pk)
    if not hold:
        names = [field.attname for field, _, _ in edited] + (list(own) if moved else [])
        snapshot.distrust_until_commit(record, db, snapshot.subset(before, names))
    return result


def _is_gaining_child(record: Any, table: Any, db: str, pk: Any) -> bool:
    """Whether this is a parent's row that has no multi-table child yet, and may get one."""
    child = record._meta.concrete_model
    if table is child or all_rows(child, db).filter(pk=pk).exists():
        return False
    if issubclass(table, Workflow) and all_rows(table, db).filter(pk=pk, state_version__gt=0):
        raise WorkflowError(
            f"{table._meta.label} {pk} has started its run, so it cannot become a "
            f"{child._meta.label}, whose states may differ. Create it as one from the start."
        )
    return True


def _is_unobserved(model: Any) -> bool:
    """Whether nothing reads the row between this write and the commit, so they can go as one."""
    return not post_save.has_listeners(model) and _has_stock_save(model, model.save)


@cache
def _has_stock_save(model: Any, save: Any) -> bool:
    hooks = ("save_base", "_save_table", "_do_update")
    others = [base for base in model.__mro__ if base not in (Workflow, Model)]
    overridden = any(hook in vars(base) for base in others for hook in hooks)
    return save is Model.save and not overridden and not model._meta.parents


def _known_values(record: Any, table: Any, db: str, pk: Any) -> Mapping[str, Any]:
    """The copy's snapshot, if it is of this very row."""
    before = snapshot.stored(record)
    same_database = db == record._state.db or db == database_of(record)
    return before if same_database and before.get(table._meta.pk.attname) == pk else {}


def _note_written(record: Any, edited: Values, returning: Sequence[Any], result: Any) -> None:
    written = {field.attname: value for field, _, value in edited}
    if returning and result:
        written.update(zip((field.attname for field in returning), result[0], strict=False))
    snapshot.update(record, written)


def _adopt_row(record: Any, table: Any, pk: Any) -> None:
    """A copy made by hand turned out to have a row. Its run's columns load when they are read."""
    snapshot.update(record, {table._meta.pk.attname: pk})
    for name in engine_columns(record):
        if record._meta.get_field(name).model is table:
            record.__dict__.pop(name, None)


def _write_named_fields(
    record: Any, table: Any, db: str, before: Mapping[str, Any], values: Values, edited: Values
) -> None:
    """Fields in `update_fields` are written even if unedited, unless the run has moved on."""
    skipped = {*engine_columns(record), *deadline_fields(record.__class__)}
    skipped.update(field.attname for field, _, _ in edited)
    named = {field.attname: value for field, _, value in values if field.attname not in skipped}
    # For a copy with deferred fields, it is Django that names all the others.
    if named and "state_version" in before and not record.get_deferred_fields():
        row = all_rows(type(record), db)
        row.filter(pk=record.pk, state_version=before["state_version"]).update(**named)


def _save_with_deadline(record: Any, db: str, edited: Values, write: Callable[..., Any]) -> Any:
    if hold := record._workflow_hold:
        result = write(edited)
        timers.move_deadlines(hold)
        return result
    with Transaction(db, savepoint=False):
        if result := write(edited):
            with locked(graph_of(record, db), db, record.pk, savepoint=False) as hold:
                timers.move_deadlines(hold)
    return result


def _save_with_move(
    record: Any, db: str, before: Mapping[str, Any], edited: Values, write: Callable[..., Any]
) -> Any:
    """The copy's state was changed, by a plain django-fsm transition or by hand."""
    graph, own = graph_of(record, db), engine_columns(record)
    refuse_if_held(record, graph, record_key(record, record.pk, db), connections[db])
    target = str(record.__dict__[own[0]])
    with locked(graph, db, record.pk) as hold:
        source, version = hold.state, hold.record.state_version
        if (before.get(own[0], source), before.get(own[1], version)) != (source, version):
            raise StaleRecord(
                f"{hold} has moved to {source!r} since this copy was loaded, so the copy's move "
                f"to {target!r} was not saved. Call refresh_from_db() and decide again."
            )
        if version and target not in graph.states:
            raise WorkflowError(f"{hold} cannot go to {target!r}, which is not one of its states.")
        if compensation.is_under_way(hold):
            raise WorkflowError(f"{hold} cannot leave {source!r} with steps still to be undone.")
        # A record whose run has not started is left to whatever code moves it now.
        stamp = (target, version + 1, timezone.now()) if version else (target, 0, None)
        columns = dict(zip(own, stamp, strict=True))
        result = write([*edited, *((record._meta.get_field(n), None, columns[n]) for n in own)])
        if version:
            hold.record.__dict__.update(columns)
            hold.record.__dict__.update((field.attname, value) for field, _, value in edited)
            visits.arrive(hold, source, Entry(record._workflow_plain or "save", Trigger.MANUAL))
    record.__dict__.update(columns, _workflow_plain="")
    snapshot.update(record, columns)
    return result
