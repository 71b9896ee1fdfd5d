"""Remembers what a copy of a record was loaded with, to tell what has been edited on it."""

import copy
import weakref
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.models.fields.files import FieldFile

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta}
)
_UNKNOWN = object()
# In a snapshot, beside the columns: false once the transaction that inserted the row rolled back.
INSERTED = "the row"


def take(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    return {
        name: value if type(value) in _IMMUTABLE else _frozen(value)
        for name, value in zip(names, values, strict=False)
    }


def _frozen(value: Any) -> Any:
    if isinstance(value, FieldFile):
        return value.name
    return bytes(value) if isinstance(value, memoryview) else copy.deepcopy(value)


def stored(record: Any) -> Mapping[str, Any]:
    """The values that this copy last saw in its row. Empty if it has seen none."""
    while (write := record._workflow_unconfirmed) and write.rolled_back:
        record._workflow_stored = {**record._workflow_stored, **write.before}
        record._workflow_unconfirmed = write.earlier
    values: Mapping[str, Any] = record._workflow_stored
    return values


def differs(before: Mapping[str, Any], name: str, value: Any) -> bool:
    old = before.get(name, _UNKNOWN)
    if old is value and (type(value) in _IMMUTABLE or hasattr(value, "resolve_expression")):
        return False
    if old is _UNKNOWN or hasattr(value, "resolve_expression"):
        return True
    if isinstance(value, dict | list):
        # JSON tells 1 from true; Python's == does not.
        return bool(old != value or repr(old) != repr(value))
    if isinstance(value, FieldFile):
        return not value._committed or old != value.name  # type: ignore[attr-defined]
    if type(old) is not type(value):
        return bool(isinstance(value, bool) or isinstance(old, bool) or old != value)
    if value.__class__.__eq__ is object.__eq__ and hasattr(value, "__dict__"):
        return bool(vars(old) != vars(value))
    return (old == value) is not True


def is_edit(before: Mapping[str, Any], field: Any, value: Any) -> bool:
    """As `differs`, for a field that may wrap its value when it is read, as a money field does."""
    name = field.attname
    if not differs(before, name, value):
        return False
    old = before.get(name, _UNKNOWN)
    if type(old) is type(value) or old is _UNKNOWN or {type(old), type(value)} <= _IMMUTABLE:
        return True
    if isinstance(value, FieldFile) or hasattr(value, "resolve_expression"):
        return True
    try:
        return differs({name: field.get_prep_value(old)}, name, field.get_prep_value(value))
    except Exception:
        return True  # Writing it will say what is wrong with it.


def edits(record: Any, since: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The copy's unsaved edits, by attribute name."""
    before = stored(record) if since is None else since
    values = record.__dict__
    return {
        field.attname: values[field.attname]
        for field in record._meta.concrete_fields
        if field.attname in values
        and not (field.generated or field.primary_key)
        and is_edit(before, field, values[field.attname])
    }


def update(record: Any, values: Mapping[str, Any]) -> None:
    """Notes that the row has these values, or has had these expressions applied."""
    taken = take(values, values.values())
    for name, value in taken.items():
        if type(value) not in _IMMUTABLE and hasattr(value, "resolve_expression"):
            # Sharing one object marks the expression as applied, until another is assigned.
            record.__dict__[name] = value
    # Replaced and never changed in place, since `copy.copy` of a record shares it.
    record._workflow_stored = {**stored(record), **taken}


def doubt_insert(records: Iterable[Any], db: str) -> None:
    """If the caller's transaction rolls back, saving one of these copies inserts it again."""
    write = _Write(db, {INSERTED: False}, None) if connections[db].in_atomic_block else None
    for record in records:
        record._workflow_unconfirmed = write


def checkpoint(record: Any, edited: Mapping[str, Any]) -> Callable[[], None]:
    """A function that puts the copy back as it is now, changes made in place included."""
    before = stored(record)
    attributes = dict(record.__dict__)
    values = {**before, **take(edited, edited.values())}

    def restore() -> None:
        mutable = (name for name in values if type(attributes.get(name)) not in _IMMUTABLE)
        changed = [name for name in mutable if differs(values, name, attributes[name])]
        record.__dict__.clear()
        record.__dict__.update(attributes, **take(changed, map(values.get, changed)))
        record._state.fields_cache = {}

    return restore


def distrust_until_commit(record: Any, db: str, before: Mapping[str, Any]) -> None:
    """If the caller's transaction rolls back, these columns count as edited again."""
    if before and connections[db].in_atomic_block:
        earlier = record._workflow_unconfirmed
        pending = earlier if earlier and not earlier.committed else None
        record._workflow_unconfirmed = _Write(db, before, pending)


def subset(before: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: before.get(name, _UNKNOWN) for name in names}


class _Write:
    """Django announces no rollback, but it does drop the commit hooks. So watch for that."""

    def __init__(self, db: str, before: Mapping[str, Any], earlier: "_Write | None") -> None:
        def confirm() -> None:
            self.committed = True

        self.before = before
        self.earlier = earlier
        self.committed = False
        self._hook = weakref.ref(confirm)
        connections[db].on_commit(confirm)

    @property
    def rolled_back(self) -> bool:
        return not self.committed and self._hook() is None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()
