"""A fixed piece of SQL, written once for both databases."""

import itertools
from collections.abc import Sequence
from typing import Any

_DIALECTS = {
    "postgresql": {
        "for_update": "FOR NO KEY UPDATE",
        "skip_locked": "FOR NO KEY UPDATE SKIP LOCKED",
        "now": "date_part('epoch', clock_timestamp())",
        "json_each": "json_each_text(%s::json)",
    },
    # SQLite has one writer at a time, so it needs no row locks.
    "sqlite": {
        "for_update": "",
        "skip_locked": "",
        "now": "((julianday('now') - 2440587.5) * 86400)",
        "json_each": "json_each(%s)",
    },
}
_numbers = itertools.count()


class Statement:
    """Calling it with the values for its `%s` marks gives a query."""

    def __init__(
        self, sql: str, *, postgresql_only: bool = False, prepare: bool = True, ours: bool = True
    ) -> None:
        # Whether it touches the engine's tables alone.
        self.ours = ours
        sql = " ".join(sql.split())
        self.sql = {vendor: sql.format(**words) for vendor, words in _DIALECTS.items()}
        if postgresql_only:
            self.sql["sqlite"] = ""
        self.name = f"workflows_{next(_numbers)}" if prepare else None

    def __call__(self, *values: Any) -> "Query":
        return self, values


Query = tuple[Statement, Sequence[Any]]
Rows = list[Any]

BEGIN = Statement("BEGIN", prepare=False)
COMMIT = Statement("COMMIT", prepare=False)
