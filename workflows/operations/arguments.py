"""The form that asks a person for a transition's arguments."""

import inspect
import types
import typing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from django import forms
from django.db import models

from workflows.definition.declarations import Transition

_FIELDS: dict[object, type[forms.Field]] = {
    int: forms.IntegerField,
    float: forms.FloatField,
    Decimal: forms.DecimalField,
    date: forms.DateField,
    datetime: forms.DateTimeField,
    time: forms.TimeField,
    timedelta: forms.DurationField,
    UUID: forms.UUIDField,
    dict: forms.JSONField,
    list: forms.JSONField,
}
# The call itself takes these.
_OF_THE_CALL = ("by", "reason", "expected_version")


@cache
def form_class(declared: Transition) -> Any:
    """Its own `form=`, or else one made from its signature, which may have no fields."""
    if declared.form:
        return declared.form
    try:
        hints = typing.get_type_hints(declared.method)
    except NameError:  # An annotation that only a type checker can resolve.
        hints = {}
    fields = {
        name: _field(hints.get(name), parameter.default)
        for name, parameter in _parameters(declared).items()
        if name not in _OF_THE_CALL and parameter.kind is not parameter.VAR_KEYWORD
    }
    return type("ArgumentsForm", (forms.Form,), fields)


def bind(declared: Transition, record: Any, data: Any = None, files: Any = None) -> Any:
    """The form for this record. A `ModelForm` edits the record itself."""
    made = form_class(declared)
    extra = {"instance": record} if issubclass(made, forms.ModelForm) else {}
    return made(data, files, prefix="argument", **extra)


def of_form(declared: Transition, form: Any) -> dict[str, Any]:
    """The keyword arguments that a valid form stands for."""
    parameters = _parameters(declared)
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return {
        name: value
        for name, value in form.cleaned_data.items()
        if name not in _OF_THE_CALL
        and (takes_any or name in parameters)
        # Left empty, a generated field means the method's own default.
        and (declared.form or value not in (None, ""))
    }


def _parameters(declared: Transition) -> dict[str, inspect.Parameter]:
    _self, *others = inspect.signature(declared.method).parameters.values()
    return {one.name: one for one in others if one.kind is not one.VAR_POSITIONAL}


def _field(hint: Any, default: Any) -> forms.Field:
    required = default is inspect.Parameter.empty
    options: dict[str, Any] = {"required": required, "initial": None if required else default}
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        hint = next(one for one in typing.get_args(hint) if one is not types.NoneType)
    kind = typing.get_origin(hint) or hint or type(default)
    if kind is bool:
        return forms.BooleanField(required=False, initial=options["initial"])
    if isinstance(kind, type) and issubclass(kind, models.Model):
        return forms.ModelChoiceField(
            kind._default_manager.all(), widget=forms.TextInput, **options
        )
    if isinstance(kind, type) and issubclass(kind, models.Choices):
        by_text = {str(member.value): member for member in kind}
        return forms.TypedChoiceField(choices=kind.choices, coerce=by_text.__getitem__, **options)
    return _FIELDS.get(kind, forms.CharField)(**options)
