"""A handler's result, as the journal stores it: the fields that it set, and what it returned."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models

from workflows.definition.graph import Kind, Task
from workflows.definition.handlers import Again, Directive, Fail, Goto
from workflows.errors import shown
from workflows.exceptions import InvalidResult
from workflows.models import snapshot

RESULT_LIMIT = 16 * 2**20
_DIRECTIVES: dict[str, type[Goto | Again | Fail]] = {"Goto": Goto, "Again": Again, "Fail": Fail}


def checked(returned: Any, task: Task, record: Any) -> Directive:
    """What the handler returned, if this task may return it."""
    if returned is None:
        return None
    where = f"{record._meta.label}.{task.name}"
    step = task.step if task.kind is Kind.STEP else None
    if isinstance(returned, Fail):
        retry_to = returned.retry_to and str(returned.retry_to)
        if retry_to and retry_to not in record._workflow_graph.states:
            raise InvalidResult(f"{where} returned Fail(retry_to={retry_to!r}), which is no state.")
        return Fail(shown(str, returned.reason) or "Failed, with no reason given.", retry_to)
    if isinstance(returned, Goto) and step:
        if returned.state not in step.goto:
            raise InvalidResult(f"{where} returned {returned}. List that state in its goto=[...].")
        return Goto(str(returned.state))
    if isinstance(returned, Again) and step:
        if step.poll is None:
            raise InvalidResult(f"{where} returned Again(). Give it poll=Poll(every, limit, then).")
        return returned
    allowed = "None, Goto(...), Again() or Fail(...)" if step else "None or Fail(...)"
    raise InvalidResult(
        f"{where} returned a {type(returned).__name__}, but may return only {allowed}. "
        f"To keep a value, set it on a field of self."
    )


def encode(record: Any, before: Mapping[str, Any], directive: Directive) -> str:
    unsaved = snapshot.edits(record)
    engines = (record.state_field, "state_version", "state_entered_at")
    fields = {
        name: _dump(record, record._meta.get_field(name), value)
        for name, value in {**snapshot.edits(record, before), **unsaved}.items()
        if name not in engines
    }
    # What the handler saved or reloaded is in the row already, where it may be edited again.
    stored = [name for name in fields if name not in unsaved]
    returned = directive and [type(directive).__name__, asdict(directive)]
    text = json.dumps({"fields": fields, "stored": stored, "returned": returned})
    if len(text) > RESULT_LIMIT:
        raise InvalidResult(f"The fields set come to {len(text):,} bytes, over {RESULT_LIMIT:,}.")
    return text


def _dump(record: Any, field: Any, value: Any) -> Any:
    try:
        if value is None:
            return None
        if hasattr(value, "resolve_expression"):
            raise TypeError("a database expression cannot be journaled")
        if isinstance(field, models.JSONField):
            return json.dumps(value, cls=field.encoder)
        if isinstance(field, models.FileField):
            return field.pre_save(record, False).name
        dumped = field.value_to_string(SimpleNamespace(**{field.attname: field.to_python(value)}))
        # Despite its name, it may give anything that Django's serialisers can write.
        return json.loads(json.dumps(dumped, cls=DjangoJSONEncoder))
    except Exception as problem:
        # The call has happened, so keep what can be kept. Applying it fails in plain sight.
        return {"unusable": shown(repr, value), "because": shown(str, problem)}


def decode(model: Any, text: str) -> tuple[dict[str, Any], Directive]:
    """The fields that are still to be stored, and the directive."""
    result = json.loads(text)
    fields = {
        name: _load(model, name, value)
        for name, value in result["fields"].items()
        if name not in result.get("stored", ())
    }
    returned = result["returned"]
    return fields, returned and _DIRECTIVES[returned[0]](**returned[1])


def usable_fields(model: Any, text: str) -> dict[str, Any]:
    """For a compensation, which must run whatever else the result holds."""
    known = {field.attname for field in model._meta.concrete_fields}
    return {
        name: _load(model, name, value) if name in known else value
        for name, value in json.loads(text)["fields"].items()
        if not _is_unusable(value)
    }


def _is_unusable(value: Any) -> bool:
    return isinstance(value, dict) and "unusable" in value


def _load(model: Any, name: str, value: Any) -> Any:
    if _is_unusable(value):
        raise InvalidResult(f"{name} was set to {value['unusable']}: {value['because']}")
    field = model._meta.get_field(name)
    if value is None:
        return None
    if isinstance(field, models.JSONField):
        return json.loads(value, cls=field.decoder)
    return field.to_python(value)
