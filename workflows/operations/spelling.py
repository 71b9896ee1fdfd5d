"""Names, durations and dates as people type them. What could mean two things is refused."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from datetime import timezone as fixed_zone

import pytimeparse2
from dateutil import parser
from django.conf import settings
from django.core.exceptions import ValidationError
from django.forms.utils import from_current_timezone
from django.utils import timezone
from django.utils.dateparse import parse_duration

from workflows.definition import registry
from workflows.definition.graph import Graph
from workflows.exceptions import WorkflowError

_LONGEST = timedelta(days=100 * 365)
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", _tidy(name)).casefold()


def one_of(text: str, names: Iterable[str], what: str) -> str:
    """The name that `text` spells, whatever its case, spaces, hyphens and underscores."""
    return _choose(text, {name: [name] for name in names}, what)


def _choose(text: str, spellings: dict[str, list[str]], what: str) -> str:
    if text in spellings:
        return text
    found = [name for name, known in spellings.items() if _fold(text) in map(_fold, known)]
    if len(found) == 1:
        return found[0]
    if found:
        raise WorkflowError(f"{text!r} could mean {' or '.join(found)}. Write the one you mean.")
    folded = {_fold(one): name for name, known in spellings.items() for one in known}
    if near := difflib.get_close_matches(_fold(text), folded, n=1, cutoff=0.75):
        raise WorkflowError(f"{text!r} is not {what}. Did you mean {folded[near[0]]!r}?")
    raise WorkflowError(f"{text!r} is not {what}. There are: {', '.join(spellings) or 'none'}.")


def workflow(text: str) -> Graph:
    """By its label, its class's name or path, its verbose name or its table."""
    graphs = {graph.model._meta.label: graph for graph in registry.graphs().values()}
    spellings = {}
    for label, graph in graphs.items():
        meta = graph.model._meta
        names = [meta.model_name, str(meta.verbose_name), str(meta.verbose_name_plural)]
        path = f"{graph.model.__module__}.{meta.object_name}"
        spellings[label] = [*names, *(f"{meta.app_label}.{n}" for n in names), path, meta.db_table]
    return graphs[_choose(text, spellings, "a workflow")]


def state(graph: Graph, text: str) -> str:
    return one_of(text, graph.states, f"a state of {graph.model._meta.label}")


def step(graph: Graph, text: str) -> str:
    steps = [name for name in graph.states if graph.task(name)]
    return one_of(text, steps, f"a step of {graph.model._meta.label}")


def duration(text: str, *, long: bool = False) -> timedelta:
    """In a `long` one, such as a retention period, "6m" is as likely months as minutes."""
    typed = _tidy(text)
    if re.search(r"\d ?M\b" + (r"|\d ?m\b" if long else ""), typed) and typed[0] not in "Pp":
        raise WorkflowError(f"In {text!r}, is that minutes or months? Write 'min' or 'months'.")
    if re.fullmatch(r"[\d.,]*[1-9][\d.,]*", typed):
        raise WorkflowError(f"{text!r} has no unit. Write '{typed} seconds' or '{typed} days'.")
    if re.fullmatch(r"\d+:\d+", typed):
        raise WorkflowError(f"Is {text!r} hours or minutes? Write it like '1h30min'.")
    if re.search(r"[1-9]\d*[.,]\d{3}(?!\d)", typed):
        raise WorkflowError(f"Is {text!r} thousands or a fraction? Leave the separator out.")
    length = _length(typed)
    if length is None or not timedelta() <= length <= _LONGEST:
        raise WorkflowError(
            f"{text!r} is not a duration of up to 100 years. Write it like '90 days' or '1h30min'."
        )
    return length


def _length(typed: str) -> timedelta | None:
    words = re.sub(r"(?<=\d),(?=\d)", ".", typed.lower()).replace(" and ", " ")
    words = re.sub(r"^(an?|one) ", "1 ", words.removesuffix(" ago"))
    try:
        if words.startswith("p"):
            return parse_duration(words.upper()) if re.search(r"\d", words) else None
        found = pytimeparse2.parse(words)
        return None if found is None else timedelta(seconds=found)
    except (OverflowError, ValueError):
        return None


def moment(text: str, *, long: bool = False) -> datetime:
    """A date, with or without a time, or an age: "3 days" and "3 days ago" are the same."""
    typed, now = _tidy(text), timezone.now()
    if typed.lower() == "now":
        return now
    if typed.lower() in _DAYS_AGO:
        today = (timezone.localtime(now) if settings.USE_TZ else now).date()
        typed = str(today - timedelta(days=_DAYS_AGO[typed.lower()]))
    if not re.fullmatch(r"(19|20)\d{6}", typed) and _length(typed) is not None:
        return now - duration(text, long=long)
    found = _date(typed, text)
    if found.tzinfo:
        return found if settings.USE_TZ else timezone.make_naive(found)
    try:
        return from_current_timezone(found)
    except ValidationError:
        raise WorkflowError(
            f"{text!r} falls in a change of the clocks. Add its offset, such as +01:00."
        ) from None


def _date(typed: str, text: str) -> datetime:
    # dateutil reads "UTC+2" as POSIX does: two hours west.
    typed = re.sub(r"(?i)(UTC|GMT) ?(?=[+-]\d)", "", typed)
    orders = [{}] if re.match(r"\d{4}", typed) else [{}, {"dayfirst": True}, {"yearfirst": True}]
    try:
        readings: list[list[datetime]] = [
            [parser.parse(typed, default=fill, tzinfos=_zone, **order) for order in orders]  # type: ignore[call-overload]
            for fill in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        ]
    except (ValueError, OverflowError):
        raise WorkflowError(
            f"{text!r} is not a date or an age. Write it like '2026-03-04 15:30' or '3 days'."
        ) from None
    if readings[0] != readings[1]:
        raise WorkflowError(f"{text!r} needs a year, a month and a day, like '2026-03-04'.")
    if len(days := sorted({str(one.date()) for one in readings[0]})) > 1:
        raise WorkflowError(f"{text!r} could mean {' or '.join(days)}. Write the one you mean.")
    return readings[0][0]


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return fixed_zone(timedelta(seconds=offset)) if offset else UTC
    if name:
        raise WorkflowError(f"{name!r} names no one time zone. Write its offset, such as -05:00.")
    return None
