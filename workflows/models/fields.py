"""The state column."""

from typing import Any

from django_fsm import FSMField


class StateField(FSMField):
    def db_type(self, connection: Any) -> str | None:
        # Beside the index of a column spelt "varchar", Django puts a second one on PostgreSQL,
        # for LIKE. Every move would pay for it.
        if connection.vendor == "postgresql":
            return f"character varying({self.max_length})"
        return super().db_type(connection)
