"""The queryset methods that bypass `save()`, made to keep runs whole."""

import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from django.db.models import Model

from workflows.definition import registry
from workflows.engine import starting, timers
from workflows.engine.hold import locked
from workflows.engine.saving import deadline_fields, engine_columns
from workflows.exceptions import WorkflowError
from workflows.models import snapshot
from workflows.models.identity import all_rows, graph_at, record_key
from workflows.store import records
from workflows.store.transaction import Transaction, run


def forget(record: Any, db: str) -> None:
    """A deleted record's jobs, failures, journal, events and history go with it."""
    run(db, *records.forget(record_key(record, record.pk, db), record._workflow_graph.label))


def update(queryset: Any, names: Collection[str], write: Callable[[], int]) -> int:
    model, db = queryset.model, queryset.write_db
    _refuse_engine_columns(model, names, "update()")
    if model._meta.pk.name in names or model._meta.pk.attname in names:
        raise WorkflowError(
            f"update() cannot set {model._meta.label}.{model._meta.pk.name}: a run's jobs and "
            f"history go by the primary key. Keep a value that may change in a field of its own."
        )
    changed = deadline_fields(model).intersection(names)
    if not changed or queryset.query.is_sliced or queryset.query.combinator:
        return write()
    with Transaction(db):
        # The update may take rows out of the queryset, so they are found, and locked, before it.
        matching = queryset.using(db).order_by().values("pk")
        rows = all_rows(model, db).filter(pk__in=matching).select_for_update(no_key=True)
        timed = _timed_states(model, changed)
        found = rows.order_by("pk").values_list("pk", model.state_field)
        waiting = [pk for pk, state in found.iterator() if state in timed]
        count = write()
        for pk in waiting:
            with locked(graph_at(model, pk, db), db, pk, savepoint=False) as hold:
                timers.move_deadlines(hold)
    return count


def _timed_states(model: Any, fields: Collection[str]) -> set[str]:
    deadlines = (deadline for graph in registry.family(model) for deadline in graph.deadlines)
    return {task.state for field, task in deadlines if field in fields}


def bulk_update(
    queryset: Any, objects: Sequence[Any], names: Collection[str], write: Callable[[], int]
) -> int:
    _refuse_engine_columns(queryset.model, names, "bulk_update()")
    count = write()
    attnames = [queryset.model._meta.get_field(name).attname for name in names]
    for record in objects:
        before = snapshot.subset(snapshot.stored(record), attnames)
        snapshot.update(record, {name: record.__dict__[name] for name in attnames})
        snapshot.distrust_until_commit(record, queryset.write_db, before)
    return count


def _refuse_engine_columns(model: Any, names: Iterable[str], method: str) -> None:
    if refused := set(engine_columns(model)).intersection(names):
        raise WorkflowError(
            f"{method} cannot set {model._meta.label}.{min(refused)}: the records would move "
            f"with no job and no history. Call a transition, retry() or abandon()."
        )


def bulk_create(
    queryset: Any,
    objects: Sequence[Any],
    insert: Callable[[], object],
    may_conflict: bool,
    update_fields: Collection[str],
) -> None:
    model, db = queryset.model, queryset.write_db
    _refuse_engine_columns(model, update_fields, "bulk_create()")
    if moved := deadline_fields(model).intersection(update_fields):
        raise WorkflowError(
            f"bulk_create() cannot update {model._meta.label}.{min(moved)} on conflict, as a "
            f"Timeout(at=) reads it. Use bulk_update() for that field."
        )
    if not objects:
        insert()
        return
    starts = [record for record in objects if starting.prepare(record, db)]
    with Transaction(db) as tx:
        if may_conflict:
            starting.start_all_inserted(tx, _insert_marked(model, db, starts, insert))
        else:
            insert()
            starting.start_all_inserted(tx, starts)
    names = [field.attname for field in model._meta.concrete_fields]
    for record in objects:
        values = record.__dict__
        if may_conflict and record.pk is not None:
            # It may stand for a row that was there before. These load when they are read.
            for name in engine_columns(model):
                values.pop(name, None)
        record._workflow_stored, record._workflow_unconfirmed = {}, None
        snapshot.update(record, {name: values[name] for name in names if name in values})
    snapshot.doubt_insert(objects, db)


def _insert_marked(
    model: Any, db: str, starts: Sequence[Any], insert: Callable[[], object]
) -> list[Model]:
    """The database does not say which rows it inserted, so they carry a mark meanwhile."""
    field = model.state_field
    states = [getattr(record, field) for record in starts]
    plain = {state: {field: state, "state_version": 1} for state in states}
    marks = {state: {**columns, **_mark(model)} for state, columns in plain.items()}
    try:
        for record, state in zip(starts, states, strict=True):
            record.__dict__.update(marks[state])
        insert()
    finally:
        for record, state in zip(starts, states, strict=True):
            record.__dict__.update(plain[state])
    inserted = []
    for state, mark in marks.items():
        marked = all_rows(model, db).filter(**mark).order_by("pk")
        for record in marked:
            record.__dict__.update(plain[state])
            snapshot.update(record, plain[state])
            inserted.append(record)
        marked.update(**plain[state])
    return inserted


def _mark(model: Any) -> dict[str, Any]:
    """As the state, which has an index, unless a constraint may need to see the true one."""
    meta = model._meta.concrete_model._meta
    if meta.constraints or meta.unique_together:
        return {"state_version": -1 - secrets.randbelow(2**31)}
    return {model.state_field: f"~{secrets.token_urlsafe(6)}"}
