"""The inbox's filters as a value, shared by the admin and the command."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import or_

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet

from workflows.definition import registry
from workflows.models import Failure
from workflows.models.identity import record_key
from workflows.models.queryset import exception_is, labels


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which open failures are meant. What is left empty matches all; letter case is ignored."""

    # A model's label, such as "shop.Order". With `heirs`, its multi-table children too.
    workflow: str = ""
    heirs: bool = True
    step: str = ""
    # A dotted or a bare class name.
    exception: str = ""
    kind: str = ""
    fingerprint: str = ""
    outcome_unknown: bool | None = None
    # Moments and not ages, so that a selection does not widen while it waits to be confirmed.
    opened_before: datetime | None = None
    opened_after: datetime | None = None
    # A part of the message, or a record's primary key.
    search: str = ""

    def failures(self, db: str) -> QuerySet[Failure]:
        return Failure.objects.using(db).filter(*self._conditions(db))

    def everywhere(self) -> list[QuerySet[Failure]]:
        """The matching failures, as a queryset for each database that holds records."""
        return [self.failures(db) for db in registry.databases()]

    def _conditions(self, db: str) -> list[Q]:
        wanted = {
            "step__iexact": self.step.strip(),
            "kind": self.kind.strip().lower(),
            "fingerprint": self.fingerprint.strip().lower(),
            "outcome_unknown": self.outcome_unknown,
            "opened_at__lt": self.opened_before,
            "opened_at__gte": self.opened_after,
        }
        conditions = [Q(pair) for pair in wanted.items() if pair[1] not in ("", None)]
        if label := self.workflow.strip().lower():
            graph = registry.graphs().get(label)
            conditions.append(Q(model__in=labels(graph.model) if graph and self.heirs else [label]))
        if self.exception.strip():
            conditions.append(exception_is(self.exception))
        if text := self.search.strip():
            conditions.append(Q(message__icontains=text) | _names_record(text, db))
        return conditions


def _names_record(text: str, db: str) -> Q:
    """Reads `text` as a primary key: "42", "#42", "Order 42", or a UUID in any form."""
    found: dict[str, list[str]] = {}
    for label, graph in registry.graphs().items():
        meta = graph.model._meta
        bare = re.sub(rf"^({re.escape(str(meta.verbose_name))}\s+)?#?", "", text, flags=re.I)
        with suppress(ValidationError):
            key = record_key(graph.model, meta.pk.to_python(bare), db)
            found.setdefault(key, []).append(label)
    return reduce(or_, (Q(record=key, model__in=found[key]) for key in found), Q(record=text))
