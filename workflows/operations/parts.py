"""What a bulk action is aimed at, cut into parts that each fit one short transaction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from django.apps import apps
from django.db.models import Max, QuerySet

from workflows.definition import registry
from workflows.definition.graph import Graph
from workflows.models import Failure
from workflows.models.identity import all_rows, record_key

SIZE = 100
_PAGE = 10_000


class Item(NamedTuple):
    """A record, and what must still hold for it to be touched."""

    key: str
    # One of these failures is still open.
    failures: Sequence[int] | None = None
    # It is still at this version.
    version: int | None = None
    # The transition has not been run on it since the history entry with this id.
    seen: int | None = None


class Part(NamedTuple):
    db: str
    # The model to act through. It may be a proxy, which has permissions of its own.
    label: str
    items: Sequence[Item]

    @property
    def graph(self) -> Graph | None:
        try:
            return getattr(apps.get_model(self.label), "_workflow_graph", None)
        except LookupError:
            return None

    @property
    def workflow(self) -> str:
        """The label under which the engine's tables hold its records."""
        return self.graph.label if self.graph else self.label


def of_failures(querysets: Iterable[QuerySet[Failure]]) -> Iterator[Part]:
    """The records of these failures, oldest first. None that opens meanwhile is included."""
    for failures in querysets:
        newest = Failure.objects.using(failures.db).aggregate(id=Max("id"))["id"] or 0
        for page in pages(failures.filter(pk__lte=newest), "model", "record"):
            found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
            for pk, label, key in page:
                found[label][key].append(pk)
            for label, records in found.items():
                yield from _cut(failures.db, label, [Item(*one) for one in records.items()])


def of_records(
    queryset: Any, versions: Mapping[str, int] | None = None, seen: int | None = None
) -> Iterator[Part]:
    """Each record at its present version, or at the one that `versions` has for `str(pk)`."""
    db, model, shown = queryset.write_db, queryset.model, versions or {}
    *heirs, own = registry.family(model)
    for page in pages(queryset.using(db), "state_version"):
        left = {pk: shown.get(str(pk), version) for pk, version in page}
        for graph in [*heirs, own]:
            rows = all_rows(graph.model, db).filter(pk__in=list(left))
            pks = list(left if graph is own else rows.values_list("pk", flat=True))
            items = [Item(record_key(model, pk, db), None, left.pop(pk), seen) for pk in pks]
            yield from _cut(db, (model if graph is own else graph.model)._meta.label_lower, items)


def pages(queryset: Any, *columns: str) -> Iterator[list[Any]]:
    """The rows as (pk, *columns). By key, as a server's cursor does not survive a pooler."""
    rows = queryset.order_by("pk").values_list("pk", *columns)
    page = list(rows[:_PAGE])
    while page:
        yield page
        page = list(rows.filter(pk__gt=page[-1][0])[:_PAGE]) if len(page) == _PAGE else []


def _cut(db: str, label: str, items: Sequence[Item]) -> Iterator[Part]:
    for start in range(0, len(items), SIZE):
        yield Part(db, label, items[start : start + SIZE])
