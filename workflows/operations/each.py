"""`retry()` and `abandon()` on a queryset."""

from collections.abc import Iterator
from typing import Any

from workflows.models import WorkflowQuerySet
from workflows.operations import parts
from workflows.operations.applying import Instruction, apply
from workflows.operations.tally import Tally


def apply_to_each(queryset: Any, action: str, *, by: Any, reason: str, **options: Any) -> Tally:
    """Each record is judged as it is when its turn comes, however it has moved meanwhile."""
    unpinned = (
        part._replace(items=[parts.Item(item.key) for item in part.items])
        for records in _filterable(queryset)
        for part in parts.of_records(records)
    )
    return apply(Instruction(action, by, reason, options), unpinned)


def _filterable(queryset: Any) -> Iterator[Any]:
    if not (queryset.query.is_sliced or queryset.query.combinator):
        yield queryset.distinct()
        return
    db = queryset.write_db
    keys = list(queryset.using(db).values_list("pk", flat=True))
    for start in range(0, len(keys), parts.SIZE):
        yield WorkflowQuerySet(queryset.model, using=db).filter(
            pk__in=keys[start : start + parts.SIZE]
        )
