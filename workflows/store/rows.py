"""Reads and writes a model's rows with SQL that the ORM has compiled once."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from django.db import connections, models

from workflows.store.statement import Query, Statement


def _verbatim(sql: str) -> str:
    return sql.replace("{", "{{").replace("}", "}}")


class Reader:
    """Selects whole rows of one model, and makes instances of them."""

    def __init__(self, model: Any, db: str) -> None:
        self.model = model
        self.db = db
        compiler: Any = models.QuerySet(model).order_by().query.get_compiler(db)
        self._select = _verbatim(compiler.as_sql()[0])
        columns = [column for column, _sql, _alias in compiler.select]
        self._converters = list(compiler.get_converters(columns).items())
        self.names = [column.target.attname for column in columns]
        quote = connections[db].ops.quote_name
        self.pk = _verbatim(f"{quote(model._meta.db_table)}.{quote(model._meta.pk.column)}")
        self.lock = self.where(f"{self.pk} = %s {{for_update}}")
        self.try_lock = self.where(f"{self.pk} = %s {{skip_locked}}")

    def where(self, clause: str) -> Statement:
        return Statement(f"{self._select} WHERE {clause}", ours=False)

    def values(self, row: Sequence[Any], connection: Any) -> Sequence[Any]:
        if not self._converters:
            return row
        values = list(row)
        for position, (converters, column) in self._converters:
            for convert in converters:
                values[position] = convert(values[position], column, connection)
        return values

    def build(self, row: Sequence[Any], connection: Any) -> Any:
        return self.model.from_db(self.db, self.names, self.values(row, connection))


@cache
def reader(model: Any, db: str) -> Reader:
    return Reader(model, db)


@cache
def of_record(table: Any, db: str, record: str = "%s") -> Statement:
    """Selects a record's rows in one of the engine's tables."""
    return reader(table, db).where(f"record = {record} AND model = %s ORDER BY id")


def update(model: Any, pk: Any, values: Sequence[Any], connection: Any) -> Query | None:
    """The UPDATE for `values`, as `save()` lists them. None where the ORM must write it."""
    statement = _update(model, tuple([field for field, _model, _value in values]), connection.alias)
    if statement is None:
        return None
    prepared = []
    for field, _model, value in values:
        if hasattr(value, "resolve_expression") or hasattr(value, "prepare_database_save"):
            return None
        prepared.append(field.get_db_prep_save(value, connection))
    return statement(*prepared, model._meta.pk.get_db_prep_value(pk, connection))


@lru_cache(maxsize=2000)
def _update(model: Any, fields: tuple[Any, ...], db: str) -> Statement | None:
    own_sql = ("get_placeholder", "get_placeholder_sql")
    if model._meta.select_on_save or any(hasattr(f, name) for f in fields for name in own_sql):
        return None
    quote = connections[db].ops.quote_name
    columns = ", ".join(f"{quote(field.column)} = %s" for field in fields)
    table, pk = quote(model._meta.db_table), quote(model._meta.pk.column)
    sql = f"UPDATE {table} SET {columns} WHERE {pk} = %s RETURNING 1"
    return Statement(_verbatim(sql), ours=False)


def database_pk(model: Any, pk: Any, db: str) -> Any:
    """A primary key, or the text that the engine's tables hold for it, as the driver takes it."""
    if type(pk) is int:
        return pk
    field = model._meta.pk
    return field.get_db_prep_value(field.to_python(pk), connections[db])
