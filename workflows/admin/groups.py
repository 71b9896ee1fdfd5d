"""Failures that have one workflow, one step and one error fingerprint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import add

from django.db.models import Count, Max, Min, Q, QuerySet

from workflows.admin.charts import Bar, bars
from workflows.admin.scope import workflow_name
from workflows.models import Failure

# A group's trend covers the past day.
TREND_BARS = 12
TREND_STEP = timedelta(hours=2)


@dataclass
class Group:
    model: str
    step: str
    fingerprint: str
    first: datetime
    last: datetime
    count: int = 0
    unknown: int = 0
    retriable: int = 0
    # For each bar, how many opened from its start until now.
    since: list[int] = field(default_factory=lambda: [0] * TREND_BARS)
    # The newest failure's database and id, and then the failure itself.
    newest: tuple[str, int] = ("", 0)
    example: Failure | None = None
    query: str = ""

    @property
    def workflow(self) -> str:
        return workflow_name(self.model)

    @property
    def value(self) -> str:
        """What its checkbox sends."""
        return f"{self.model} {self.fingerprint} {self.step}"

    @property
    def trend(self) -> list[Bar]:
        counts = [now - then for now, then in zip(self.since, [*self.since[1:], 0], strict=True)]
        return bars(counts, step=6, height=22)


def matching(value: str) -> Q:
    model, fingerprint, step = [*value.split(" ", 2), "", ""][:3]
    return Q(model=model, fingerprint=fingerprint, step=step)


def find(
    querysets: Sequence[QuerySet[Failure]], now: datetime, page: slice, *, recent: bool = False
) -> list[Group]:
    """A page of groups, the largest or the most recent first."""
    starts = [now - TREND_STEP * n for n in range(TREND_BARS, 0, -1)]
    trend = {f"bar{n}": Count("id", filter=Q(opened_at__gte=at)) for n, at in enumerate(starts)}
    order = ("-last", "-count") if recent else ("-count", "-last")
    merged: dict[tuple[str, str, str], Group] = {}
    for failures in querysets:
        rows = failures.values("model", "step", "fingerprint").annotate(
            count=Count("id"),
            first=Min("opened_at"),
            last=Max("opened_at"),
            newest=Max("id"),
            unknown=Count("id", filter=Q(outcome_unknown=True)),
            retriable=Count("id", filter=Q(kind__in=Failure.RETRIABLE)),
            **trend,
        )
        # A group's share of one database may be small and its whole large.
        ranked = rows.order_by(*order, "-newest")
        for row in ranked[: page.stop] if len(querysets) == 1 else ranked:
            key = (row["model"], row["step"], row["fingerprint"])
            group = merged.setdefault(key, Group(*key, row["first"], row["last"]))
            group.first, group.last = min(group.first, row["first"]), max(group.last, row["last"])
            group.count += row["count"]
            group.unknown += row["unknown"]
            group.retriable += row["retriable"]
            group.since = list(map(add, group.since, (row[name] for name in trend)))  # type: ignore[literal-required]
            if group.last == row["last"]:
                group.newest = (failures.db, row["newest"])

    def rank(group: Group) -> tuple[object, ...]:
        return tuple(getattr(group, name[1:]) for name in order)

    groups = sorted(merged.values(), key=rank, reverse=True)[page]
    for db in {group.newest[0] for group in groups}:
        here = {group.newest[1]: group for group in groups if group.newest[0] == db}
        for failure in Failure.objects.using(db).filter(pk__in=here).defer("traceback", "data"):
            here[failure.pk].example = failure
    return groups
