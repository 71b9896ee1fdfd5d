"""Turns `field__lookup=value`, as typed on a command line, into a condition on records."""

import re
from typing import Any

from django.core.exceptions import FieldError, ValidationError
from django.db import models
from django.db.models import Q
from django.utils import timezone

from workflows.exceptions import WorkflowError
from workflows.operations import spelling

_OPERATORS = {"=": "", "==": "", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte", "!=": ""}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# These compare the field's own values. Any other lookup takes the text as it is.
_COMPARING = {"exact", "lt", "lte", "gt", "gte", "in", "range"}


def condition(model: Any, text: str) -> Q:
    match = re.fullmatch(r"\s*([\w.]+)\s*(==|!=|<=|>=|[=<>])\s*(.*?)\s*", text, re.DOTALL)
    if not match:
        raise WorkflowError(f"{text!r} is no filter. Write it like 'region=north' or 'total>=20'.")
    path, operator, value = match.groups()
    names, field, lookups = _follow(model, path.replace(".", "__").split("__"))
    lookups += [_OPERATORS[operator]] if _OPERATORS[operator] else []
    try:
        found = Q(("__".join([*names, *lookups]), _value(field, lookups, value)))
        models.QuerySet(model).filter(found)
    except (FieldError, ValidationError, ValueError, TypeError) as error:
        why = " ".join(error.messages) if isinstance(error, ValidationError) else error
        raise WorkflowError(f"The filter {text!r} cannot be used: {why}") from None
    return ~found if operator == "!=" else found


def _follow(model: Any, parts: list[str]) -> tuple[list[str], Any, list[str]]:
    """The fields that the path names, the last of them, and the lookups after it."""
    names: list[str] = []
    field = None
    while parts and model and not (field and field.get_lookup(parts[0].lower())):
        fields = {one.name: one for one in model._meta.get_fields()}
        fields |= {one.attname: one for one in model._meta.concrete_fields}
        fields["pk"] = model._meta.pk
        names.append(spelling.one_of(parts.pop(0), fields, f"a field of {model._meta.label}"))
        field = fields[names[-1]]
        model = field.related_model
    keeps_case = isinstance(field, models.JSONField)
    return names, field, parts if keeps_case else [part.lower() for part in parts]


def _value(field: Any, lookups: list[str], text: str) -> Any:
    *transforms, last = lookups or ["exact"]
    if last == "isnull":
        return _truth(text)
    if "date" in lookups[:1]:
        field = models.DateField()
    elif transforms or last not in _COMPARING:
        field = None
    if last in ("in", "range"):
        values = [_single(field, one.strip()) for one in text.split(",")]
        if last == "range" and len(values) != 2:
            raise ValueError("a range has two ends, with a comma between them.")
        return values
    return _single(field, text)


def _single(field: Any, text: str) -> Any:
    if field is None:
        return text
    is_text = isinstance(field, models.CharField | models.TextField)
    if not is_text and text.lower() in ("null", "none"):
        return None
    if isinstance(field, models.BooleanField):
        return _truth(text)
    if isinstance(field, models.DateField):
        found = spelling.moment(text)
        if isinstance(field, models.DateTimeField):
            return found
        return timezone.localdate(found) if found.tzinfo else found.date()
    if isinstance(field, models.DurationField):
        return spelling.duration(text)
    for stored, label in getattr(field, "flatchoices", ()):
        if text != str(stored) and text.lower() in (str(stored).lower(), str(label).lower()):
            return stored
    return text


def _truth(text: str) -> bool:
    return _TRUTH[spelling.one_of(text, _TRUTH, "true or false")]
