"""Throughput and failures over time, read from history.

An index on history's time would slow every step. Ids rise with time, so they are bisected instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from django.db import connections
from django.db.models import Case, Count, F, Q, QuerySet, When

from workflows.definition.graph import Graph
from workflows.models import History, Trigger

# Of a period with more entries than this, so many are read, in `_SLICES` even stretches.
SAMPLE = 1_000
_SLICES = 5

_EARLIER = """
    (SELECT occurred_at FROM workflows_history WHERE id >= (low + high) / 2 ORDER BY id LIMIT 1)
    < moment
"""
_FIRST_IDS = f"""
    WITH RECURSIVE edge (moment) AS (VALUES {{moments}}),
    halving (moment, low, high) AS (
        SELECT
            moment,
            (SELECT coalesce(min(id), 0) FROM workflows_history),
            (SELECT coalesce(max(id) + 1, 0) FROM workflows_history)
        FROM edge
        UNION ALL
        SELECT
            moment,
            CASE WHEN {_EARLIER} THEN (low + high) / 2 + 1 ELSE low END,
            CASE WHEN {_EARLIER} THEN high ELSE (low + high) / 2 END
        FROM halving WHERE low < high
    )
    SELECT low FROM halving WHERE low >= high ORDER BY low
"""


@dataclass(frozen=True)
class Period:
    start: datetime
    # Steps that committed, attempts that failed, and runs that reached an end.
    steps: int = 0
    errors: int = 0
    finished: int = 0
    estimated: bool = False


def over_time(
    entries: QuerySet[History],
    graph: Graph,
    first: datetime,
    length: timedelta,
    count: int,
    sample: int = SAMPLE,
) -> list[Period]:
    """`count` periods from `first` on, in two queries however long history is."""
    edges = [first + length * number for number in range(count + 1)]
    spans = list(pairwise(_first_ids(entries.db, edges)))
    stretches = [stretch for low, high in spans for stretch in _stretches(low, high, sample)]
    ranges = [Q(id__range=(low, high - 1)) for low, high in stretches if low < high]
    ends = [state for state in graph.states if graph.is_end(state)]
    rows = (
        entries.filter(Q(*ranges, _connector=Q.OR) if ranges else Q(pk__in=[]), model=graph.label)
        .order_by()
        .values_list(Case(*(When(id__lt=high, then=n) for n, (_low, high) in enumerate(spans))))
        .annotate(
            steps=Count("id", filter=Q(triggered_by=Trigger.AUTOMATIC, error="")),
            errors=Count(
                "id", filter=~Q(error="") & ~Q(triggered_by__in=[Trigger.MANUAL, Trigger.IGNORED])
            ),
            finished=Count("id", filter=Q(to_state__in=ends) & ~Q(from_state=F("to_state"))),
        )
    )
    counted = {number: figures for number, *figures in rows}
    periods = []
    for number, (low, high) in enumerate(spans):
        scale = max((high - low) / sample, 1)
        steps, errors, finished = (round(n * scale) for n in counted.get(number, (0, 0, 0)))
        periods.append(Period(edges[number], steps, errors, finished, estimated=scale > 1))
    return periods


def _first_ids(db: str, moments: Sequence[datetime]) -> list[int]:
    """For each moment, the id from which entries are that recent."""
    connection = connections[db]
    with connection.cursor() as cursor:
        cursor.execute(
            _FIRST_IDS.format(moments=", ".join(["(%s)"] * len(moments))),
            [connection.ops.adapt_datetimefield_value(moment) for moment in moments],
        )
        return [first for (first,) in cursor.fetchall()]


def _stretches(low: int, high: int, sample: int) -> list[tuple[int, int]]:
    if high - low <= sample:
        return [(low, high)]
    width = sample // _SLICES
    middles = (low + (high - low) * (2 * n + 1) // (2 * _SLICES) for n in range(_SLICES))
    return [(middle - width // 2, middle - width // 2 + width) for middle in middles]
