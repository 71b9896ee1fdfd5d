"""Renames a state, or a workflow, wherever it is stored.

For migrations, so it uses a migration's own models and none of the project's present code.
Each piece is a transaction that can be repeated, so an interrupted run can be run again.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Case, F, Max, Min, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Concat, Replace, Substr

from workflows.definition.graph import lane_name
from workflows.models import Failure, Trigger
from workflows.models.identity import all_rows, record_key

BATCH = 1_000
_ID_RANGE = 50_000
TABLES = ("Job", "Failure", "Execution", "Event", "History")
# In these entries `transition` is a step's name, and in the others a method's.
_BY_STEPS = (Trigger.AUTOMATIC, Trigger.ERROR_PATH, Trigger.ATTEMPT_FAILED, Trigger.IGNORED)
# A worker that has claimed the job knows it by its old name, and must not commit it.
_FENCE = {"worker": None, "claim": F("claim") + 1}


def renamed_lane(lane: str, label: str, old: str, new: str) -> str:
    """A lane bears the name of its state, and a timeout's also that of its target."""
    own = lane_name(label, old)
    if lane == own or lane.startswith(f"{own}/"):
        lane = lane_name(label, new) + lane.removeprefix(own)
    return re.sub(rf"/to:{re.escape(old)}(?=(:\d+)?$)", lambda _: f"/to:{new}", lane)


def in_ranges(rows: QuerySet[Any]) -> Iterator[QuerySet[Any]]:
    """The rows of one of the engine's tables, a range of ids at a time."""
    ends = all_rows(rows.model, rows.db).aggregate(first=Min("id"), last=Max("id"))
    start = ends["first"]
    while start is not None and start <= ends["last"]:
        yield rows.filter(id__gte=start, id__lt=start + _ID_RANGE)
        later = all_rows(rows.model, rows.db).filter(id__gte=start + _ID_RANGE)
        start = later.aggregate(first=Min("id"))["first"]


@dataclass(frozen=True)
class StateRenaming:
    apps: Any
    db: str
    model: Any
    # The model's own label, and those of its multi-table heirs.
    labels: list[str]
    field: str
    old: str
    new: str

    def run(self) -> None:
        # First, so that work which was held stays held as it reaches its new lane.
        pauses = self._table("Pause").filter(step=self.old)
        for pause in pauses.all():
            pause.lane, pause.step = lane_name(pause.model, self.new), self.new
            pause.save(using=self.db)
        while self._rename_records():
            pass
        # Records that are elsewhere by now name the state too.
        for name in TABLES:
            for rows in in_ranges(self._table(name)):
                with transaction.atomic(self.db):
                    self._rewrite(name, rows)
        pauses.delete()

    def _table(self, name: str) -> QuerySet[Any]:
        table = self.apps.get_model("workflows", name)
        return all_rows(table, self.db).filter(model__in=self.labels).order_by()

    def _rename_records(self) -> bool:
        """A batch of records, together with what their next step reads."""
        resting = all_rows(self.model, self.db).filter(**{self.field: self.old}).order_by()
        with transaction.atomic(self.db):
            found = resting.select_for_update(no_key=True).values_list("pk", self.field)[:BATCH]
            pks = [pk for pk, _state in found]
            resting.filter(pk__in=pks).update(**{self.field: self.new})
            keys = [record_key(self.model, pk, self.db) for pk in pks]
            for name in TABLES:
                self._rewrite(name, self._table(name).filter(record__in=keys))
        return bool(pks)

    def _rewrite(self, name: str, rows: QuerySet[Any]) -> None:
        old, new = self.old, self.new
        if name == "History":
            renamed = self._columns("from_state", "to_state")
            by_step = When(transition=old, triggered_by__in=_BY_STEPS, then=Value(new))
            transition = Case(by_step, default=F("transition"), output_field=TextField())
            rows.filter(Q(from_state=old) | Q(to_state=old)).update(
                transition=transition, **renamed
            )
        elif name == "Job":
            self._rewrite_lanes(rows, **_FENCE)
            rows.filter(state=old).update(state=new, **_FENCE)
            self._rewrite_json(rows, "data")
        elif name == "Failure":
            lanes = [lane for lane, _renamed in self._lanes(rows)]
            rows.filter(Q(state=old) | Q(lane__in=lanes), kind=Failure.Kind.STRAY).delete()
            self._rewrite_lanes(rows)
            named = Q(state=old) | Q(step=old) | Q(retry_to=old)
            rows.filter(named).update(**self._columns("state", "step", "retry_to"))
            self._rewrite_json(rows, "data")
        elif name == "Execution":
            self._rewrite_lanes(rows)
            rows.filter(step=old).update(step=new)
            self._rewrite_json(rows.filter(outcome="returned"), "result")

    def _columns(self, *names: str) -> dict[str, Case]:
        return {
            name: Case(
                When(Q((name, self.old)), then=Value(self.new)),
                default=F(name),
                output_field=TextField(),
            )
            for name in names
        }

    def _lanes(self, rows: QuerySet[Any]) -> Iterator[tuple[str, str]]:
        named = rows.filter(lane__contains=self.old).values_list("model", "lane").distinct()
        for label, lane in named:
            if (renamed := renamed_lane(lane, label, self.old, self.new)) != lane:
                yield lane, renamed

    def _rewrite_lanes(self, rows: QuerySet[Any], **also: Any) -> None:
        for lane, renamed in self._lanes(rows):
            rows.filter(lane=lane).update(lane=renamed, **also)

    def _rewrite_json(self, rows: QuerySet[Any], column: str) -> None:
        named = rows.filter(**{f"{column}__contains": json.dumps(self.old)[1:-1]}).order_by("id")
        found, last = named.values_list("id", "model", column), 0
        while page := list(found.filter(id__gt=last)[:BATCH]):
            for last, label, text in page:
                if (renamed := self._in_json(text, label)) != text:
                    rows.filter(id=last, **{column: text}).update(**{column: renamed})

    def _in_json(self, text: str, label: str) -> str:
        """A job's notes, or a journaled result. What cannot be read is left as it is."""
        try:
            return json.dumps(self._in_value(json.loads(text), "", label))
        except ValueError:
            return text

    def _in_value(self, value: Any, key: str, label: str) -> Any:
        if key == "fields":
            return value  # The project's own data.
        if isinstance(value, dict):
            return {name: self._in_value(item, name, label) for name, item in value.items()}
        if isinstance(value, list):
            return [self._in_value(item, "", label) for item in value]
        if key == "data":
            return self._in_json(value, label)
        if key == "lane":
            return renamed_lane(value, label, self.old, self.new)
        return (
            self.new if key in ("state", "step_name", "retry_to") and value == self.old else value
        )


def rename_workflow(apps: Any, db: str, old: str, new: str) -> None:
    """`old` and `new` are labels."""
    lane = Concat(Value(new), Substr("lane", len(old) + 1), output_field=TextField())
    pauses = all_rows(apps.get_model("workflows", "Pause"), db)
    pauses.filter(model=old).update(model=new, lane=lane)
    # Jobs go last, so that none is claimed before its journal has followed.
    for name in reversed(TABLES):
        table = all_rows(apps.get_model("workflows", name), db).order_by()
        for rows in in_ranges(table.filter(model=old)):
            with transaction.atomic(db):
                if name in ("Job", "Failure"):
                    _relabel_notes(rows, old, new)
                if name == "Failure":
                    rows.filter(kind=Failure.Kind.STRAY).delete()
                if name in ("Job", "Failure", "Execution"):
                    fence = _FENCE if name == "Job" else {}
                    rows.exclude(lane="").update(model=new, lane=lane, **fence)
                rows.update(model=new)


def _relabel_notes(rows: QuerySet[Any], old: str, new: str) -> None:
    rows.filter(data__contains=f'"{old}/').update(
        data=Replace("data", Value(f'"{old}/'), Value(f'"{new}/'), output_field=TextField())
    )


def delete_workflow(apps: Any, db: str, label: str) -> None:
    for name in TABLES:
        table = all_rows(apps.get_model("workflows", name), db)
        for rows in in_ranges(table.filter(model=label)):
            rows.delete()
    all_rows(apps.get_model("workflows", "Pause"), db).filter(model=label).delete()
