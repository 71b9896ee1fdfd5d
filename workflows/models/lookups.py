"""Conditions that keep PostgreSQL on an index.

To match some thousands of keys in a table of millions, its planner would rather read the whole
table, which takes ten times as long as looking each key up.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from django.db.models import F, Q, Subquery
from django.db.models.lookups import In, IsNull


class _Among(In):
    def as_postgresql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, own = self.process_lhs(compiler, connection)
        keys, theirs = self.process_rhs(compiler, connection)
        return f"{column} = ANY(ARRAY{keys})", (*own, *theirs)


def among(field: str, keys: Any) -> Q:
    """As `field__in=keys`, by reading the keys first."""
    return Q(_Among(F(field), Subquery(keys)))


def found(rows: Any) -> Q:
    """As `Exists(rows)`, by asking once for each outer row."""
    return Q(IsNull(Subquery(rows.values("pk")[:1]), False))


@contextmanager
def uncompiled(db: str) -> Iterator[None]:
    """For a lookup on each row, PostgreSQL would also compile the query, which takes 150 ms."""
    if connections[db].vendor != "postgresql":
        yield
        return
    with transaction.atomic(db), connections[db].cursor() as cursor:
        cursor.execute("SET LOCAL jit = off")
        yield
