"""The inbox's query string."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django import forms
from django.db.models import Count, QuerySet
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from workflows.admin.scope import workflow_name
from workflows.models import Failure
from workflows.operations.selection import Selection
from workflows.templatetags.workflows_console import class_name

AGES = {
    "hour": (gettext_lazy("Past hour"), "opened_after", timedelta(hours=1)),
    "day": (gettext_lazy("Past 24 hours"), "opened_after", timedelta(days=1)),
    "week": (gettext_lazy("Past 7 days"), "opened_after", timedelta(days=7)),
    "over-day": (gettext_lazy("Older than 24 hours"), "opened_before", timedelta(days=1)),
    "over-week": (gettext_lazy("Older than 7 days"), "opened_before", timedelta(days=7)),
}
OUTCOMES = {"unknown": gettext_lazy("Outcome unknown"), "known": gettext_lazy("Outcome known")}
_MOST_CHOICES = 30


def _one_of(values: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(value, value) for value in values], required=False)


class Filters(forms.Form):
    workflow = forms.CharField(required=False)
    step = forms.CharField(required=False)
    exception = forms.CharField(required=False)
    fingerprint = forms.CharField(required=False)
    age = _one_of(AGES)
    outcome = _one_of(OUTCOMES)
    q = forms.CharField(required=False, max_length=1000)
    # These change the view and not what matches.
    view = _one_of(["records"])
    order = _one_of(["recent"])
    page = forms.IntegerField(required=False, min_value=1, max_value=10**6)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value}

    @property
    def narrowing(self) -> dict[str, Any]:
        return {k: v for k, v in self.given.items() if k not in ("view", "order", "page")}

    @property
    def problem(self) -> str:
        details = (f"{name}: {' '.join(map(str, errors))}" for name, errors in self.errors.items())
        return _("That filter could not be read. %s") % " ".join(details)

    def selection(self, now: datetime) -> Selection:
        data = self.cleaned_data
        bounds: dict[str, Any] = {}
        if data["age"]:
            _label, bound, age = AGES[data["age"]]
            bounds[bound] = now - age
        return Selection(
            **{name: data[name] for name in ("workflow", "step", "exception", "fingerprint")},
            heirs=False,
            outcome_unknown={"unknown": True, "known": False}.get(data["outcome"]),
            search=data["q"],
            **bounds,
        )

    def query(self, **changes: Any) -> str:
        """The query string with these changes, from the first page on."""
        merged = {**self.given, "page": None, **changes}
        return "?" + urlencode({name: value for name, value in merged.items() if value})


class Choice(NamedTuple):
    text: str
    query: str
    selected: bool
    matches: int | None = None


class Facets:
    """How the matching failures divide, in one query a database."""

    def __init__(self, querysets: Sequence[QuerySet[Failure]]) -> None:
        self.by_database: Counter[str] = Counter()
        self.kinds: Counter[str] = Counter()
        names = ("workflow", "step", "exception", "outcome")
        self.counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        for failures in querysets:
            rows = failures.values_list("kind", "model", "step", "exception", "outcome_unknown")
            for kind, *values, unknown, count in rows.annotate(Count("id")):
                self.by_database[failures.db] += count
                self.kinds[kind] += count
                values.append("unknown" if unknown else "known")
                for name, value in zip(names, values, strict=True):
                    self.counts[name][value] += count
        self.total = self.by_database.total()

    def sidebar(self, filters: Filters) -> list[tuple[str, list[Choice]]]:
        def choices(name: str, text: Any, values: Iterable[str] = ()) -> list[Choice]:
            chosen, counts = filters.cleaned_data[name], self.counts.get(name, Counter())
            common = sorted(value for value, _count in counts.most_common(_MOST_CHOICES))
            return [
                Choice(_("All"), filters.query(**{name: None}), not chosen),
                *(
                    Choice(text(one), filters.query(**{name: one}), one == chosen, counts.get(one))
                    for one in dict.fromkeys([*values, *common, chosen])
                    if one
                ),
            ]

        return [
            (_("By workflow"), choices("workflow", workflow_name)),
            (_("By step"), choices("step", str)),
            (_("By exception"), choices("exception", class_name)),
            (_("By outcome"), choices("outcome", OUTCOMES.get, OUTCOMES)),
            (_("By age"), choices("age", lambda age: AGES[age][0], AGES)),
        ]
