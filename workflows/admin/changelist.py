"""A workflow model's changelist: quick on millions of rows, with statuses, filters and actions."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.db import connections
from django.db.models import Exists, OuterRef, Q, TextField
from django.db.models.functions import Cast
from django.utils.text import capfirst, format_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from workflows.admin.aims import FailureAim, RecordAim, verb
from workflows.admin.confirming import Ticket, confirm
from workflows.admin.scope import Link, Scope, window
from workflows.definition import registry
from workflows.definition.fsm import permission_name
from workflows.models import Failure, Status, WorkflowQuerySet
from workflows.models.identity import all_rows, record_key
from workflows.models.lookups import among
from workflows.models.queryset import labels, record_pk, states_by_status, status_expression
from workflows.operations import arguments
from workflows.templatetags.workflows_console import number

VERSIONS = "_versions"
COUNTED_UP_TO = 100_000


class EstimatingPaginator(Paginator):  # type: ignore[type-arg]
    """PostgreSQL counts by reading every row, so past a limit its planner is asked."""

    estimated = False

    @cached_property
    def count(self) -> int:
        rows = self.object_list.order_by().values("pk")  # type: ignore[attr-defined]
        if connections[rows.db].vendor != "postgresql":
            return int(rows.count())
        found = int(rows[: COUNTED_UP_TO + 1].count())
        if found <= COUNTED_UP_TO:
            return found
        self.estimated = True
        return max(found, int(json.loads(rows.explain(format="json"))[0]["Plan"]["Plan Rows"]))


class WorkflowChangeList(ChangeList):
    def get_results(self, request: Any) -> None:
        """Reads the statuses of this page only, so that counting and sorting need none."""
        super().get_results(request)
        model, db = self.model, self.result_list.db
        records = {record.pk: record for record in self.result_list}
        keys = {record_key(model, pk, db): record for pk, record in records.items()}
        versions = {}
        rows = all_rows(model, db).filter(pk__in=list(records)).order_by()
        for pk, status, version in rows.values_list(
            "pk", status_expression(model), "state_version"
        ):
            records[pk]._listed_status = status
            versions[str(pk)] = vars(records[pk]).get("state_version", version)
        failures = all_rows(Failure, db).filter(model__in=labels(model), record__in=list(keys))
        for key, message in failures.order_by("-id").values_list("record", "message"):
            keys[key]._listed_error = message
        self.versions = json.dumps(versions)


class StateFilter(admin.SimpleListFilter):
    """Its choices come from the code. Django's own would read the whole table for them."""

    title = gettext_lazy("state")
    parameter_name = "workflow_state"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        graphs = reversed(registry.family(model_admin.model))
        return [(name, name) for name in dict.fromkeys(s for one in graphs for s in one.states)]

    def queryset(self, request: Any, queryset: Any) -> Any:
        state = (self.value() or "").replace("\0", "")
        return queryset.filter(**{queryset.model.state_field: state}) if state else queryset


class StatusFilter(admin.SimpleListFilter):
    title = gettext_lazy("status")
    parameter_name = "workflow_status"

    def lookups(self, request: Any, model_admin: Any) -> Any:
        return Status.choices

    def queryset(self, request: Any, queryset: Any) -> Any:
        status, model = self.value(), queryset.model
        if status not in Status.values:
            return queryset.none() if status else queryset
        failures = Failure.objects.filter(model__in=labels(model))
        if status == Status.FAILED:
            return queryset.filter(among("pk", failures.values_list(record_pk(model))))
        if status == Status.UNSTARTED:
            queryset = queryset.filter(state_version=0)
        else:
            # So that the state's index narrows the search.
            resting = Status.RUNNING if status == Status.RETRYING else Status(status)
            states = states_by_status(model).get(resting, [])
            queryset = queryset.filter(**{f"{model.state_field}__in": states})
        if status in (Status.COMPLETED, Status.UNSUCCESSFUL, Status.ABANDONED):
            # These are the millions, so they get a condition whose rows the planner can estimate.
            failed = Exists(failures.filter(record=Cast(OuterRef("pk"), TextField())))
            return queryset.filter(~failed, state_version__gt=0)
        return queryset.alias(_status=status_expression(model)).filter(_status=status)


def actions(model: Any) -> Iterator[tuple[Callable[..., Any], Callable[[Any], bool]]]:
    """Each action, with whether to offer it. Each record is judged again when its turn comes."""
    yield _action("retry", gettext_lazy("Retry")), _needs(permission_name(model, "retry"))
    yield _action("abandon", gettext_lazy("Abandon")), _needs(permission_name(model, "abandon"))
    for name, declared in model._workflow_graph.transitions.items():
        # A batch can keep no upload.
        fields = arguments.form_class(declared).base_fields if declared.form else {}
        if declared.manual and not any(one.widget.needs_multipart_form for one in fields.values()):
            needs = _needs(declared.permission or permission_name(model, "change"))
            yield _action(name, verb(name)), needs


def _needs(permission: Any) -> Callable[[Any], bool]:
    return lambda request: callable(permission) or request.user.has_perm(permission)


def _action(name: str, label: Any) -> Callable[..., Any]:
    def action(model_admin: Any, request: Any, queryset: Any) -> Any:
        return _confirm(model_admin, request, queryset, name)

    action.__name__ = f"workflow_{name}"
    text = format_lazy(gettext_lazy("{verb} selected %(verbose_name_plural)s"), verb=label)
    return admin.action(action, permissions=[action.__name__], description=text)


def _confirm(model_admin: Any, request: Any, queryset: Any, action: str) -> Any:
    site, model, data = model_admin.admin_site, model_admin.model, request.POST
    shown = window(model_admin, queryset)
    ticket = Ticket.of(request, [shown.db])
    records: Any = WorkflowQuerySet(model, using=shown.db).filter(pk__in=shown.records.values("pk"))
    versions, moved = {}, []
    if data.get("select_across") in ("1", "True"):
        records = records.filter(Q(state_entered_at__lte=ticket.moment) | Q(state_entered_at=None))
    else:
        present = dict(records.values_list("pk", "state_version"))
        seen = _versions(data)
        versions = {str(pk): seen.get(str(pk), version) for pk, version in present.items()}
        moved = [pk for pk, version in present.items() if versions[str(pk)] != version]
        records = records.exclude(pk__in=moved)
    aim: FailureAim | RecordAim
    if action == "retry":
        scope = Scope([window(model_admin, records)])
        aim = FailureAim(action, scope, request.user, [all_rows(Failure, shown.db)], ticket)
    else:
        aim = RecordAim(action, records, versions, ticket.seen.get(shown.db, 0))
    if moved:
        text = _("Left out, as they have moved since you opened the page: %s.")
        aim.remarks.append(text % number(len(moved)))
    declared, form = model._workflow_graph.transitions.get(action), None
    if declared:
        form = arguments.bind(declared, records.first(), None if ticket.count is None else data)
    ticked = [(ACTION_CHECKBOX_NAME, pk) for pk in data.getlist(ACTION_CHECKBOX_NAME)]
    carried = [
        ("action", f"workflow_{action}"),
        ("select_across", data.get("select_across", "0")),
        (VERSIONS, json.dumps(versions)),
        *ticked,
    ]
    back = request.get_full_path()
    trail = [Link(str(capfirst(model._meta.verbose_name_plural)), back)]
    return confirm(
        site, request, aim, ticket, back=back, trail=trail, carried=carried, arguments=form
    )


def _versions(data: Any) -> dict[str, int]:
    try:
        return {pk: int(version) for pk, version in json.loads(data.get(VERSIONS, "{}")).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise BadRequest("The page's versions are damaged. Open it again.") from error
