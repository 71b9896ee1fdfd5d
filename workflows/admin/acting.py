"""The view that asks about one deed, and does it."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.http import HttpResponseBase, HttpResponseRedirect
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django_fsm import TransitionNotAllowed

from workflows.admin import deeds, pages
from workflows.admin.confirming import ReasonForm
from workflows.admin.editing import SEEN, VERSION, moved_on
from workflows.admin.scope import Link, model_url, record_url
from workflows.definition.graph import Kind
from workflows.engine.compensation import undoable
from workflows.errors import capture
from workflows.exceptions import NoMatchingRoute, StaleRecord, WorkflowError
from workflows.operations import arguments, repeats

logger = logging.getLogger("workflows")
REFUSALS = (TransitionNotAllowed, WorkflowError, NoMatchingRoute, ValidationError)


def act(admin: Any, request: Any, object_id: str, slug: str) -> HttpResponseBase:
    """A GET only ever shows the confirmation."""
    if not admin.has_view_or_change_permission(request):
        raise PermissionDenied
    shown = admin.get_object(request, unquote(object_id))
    if shown is None:
        missing: HttpResponseBase = admin._get_obj_does_not_exist_redirect(
            request, admin.opts, object_id
        )
        return missing
    if not admin.has_view_or_change_permission(request, shown):
        raise PermissionDenied
    record, posted = deeds.most_derived(shown), request.method == "POST"
    kept = {"preserved_filters": admin.get_preserved_filters(request), "opts": admin.opts}
    back = add_preserved_filters(kept, record_url(admin, shown.pk))
    version = str(record.state_version)
    if (request.POST.get(VERSION) if posted else request.GET.get(VERSION, version)) != version:
        return refuse(request, moved_on(record), back)
    possible = deeds.possible(record, request.user, list(record.workflow.failures))
    deed = next((one for one in possible if one.slug == slug), None)
    if deed is None:
        return refuse(request, _("That can no longer be done to “%s”.") % record, back)
    if not deed.allowed:
        raise PermissionDenied
    seen = _seen(request, record)
    if deed.declared and not deed.declared.routes:
        name = deed.slug.removeprefix("do-")
        deed = replace(deed, run=partial(repeats.once, record, name, seen, deed.run))
    context = _explanation(deed, record)
    data, files = (request.POST, request.FILES) if posted else (None, None)
    form = _form(deed, data, undoes=bool(context.get("undone")) or "keep" in request.POST)
    own = arguments.bind(deed.declared, record, data, files) if deed.declared else None
    if all([form.is_valid(), own is None or own.is_valid()]):
        return _do(request, record, deed, form, own, back)
    listed = Link(str(capfirst(admin.opts.verbose_name_plural)), model_url(admin, "changelist"))
    return pages.render(
        admin.admin_site,
        request,
        "deed",
        _("%(action)s: %(record)s") % {"action": deed.label, "record": record},
        [listed, Link(str(record), back)],
        deed=deed,
        forms=[own, form] if own else [form],
        carried=[(VERSION, version), (SEEN, str(seen))],
        button=deed.label,
        danger=deed.asks in ("abandon", "fresh"),
        back=back,
        **context,
    )


def _seen(request: Any, record: Any) -> int:
    text = request.POST.get(SEEN) or request.GET.get(SEEN, "")
    is_id = text.isdecimal() and len(text) < 19
    return int(text) if is_id else repeats.newest(record.workflow.history)


def _explanation(deed: deeds.Deed, record: Any) -> dict[str, Any]:
    run = record.workflow
    if deed.asks == "abandon":
        executions = undoable(run.graph, run.executions)
        undone = [(one, run.graph.tasks[f"{one.lane}/{Kind.UNDO}"].name) for one in executions]
        return {"undone": undone, "unknown": run.failures.filter(outcome_unknown=True).exists()}
    if deed.asks in ("fresh", "again") and deed.failure:
        return {"call": deeds.call_of(record, deed.failure)}
    return {}


def _form(deed: deeds.Deed, data: Any, *, undoes: bool) -> ReasonForm:
    form = ReasonForm(data, required=deed.needs_reason, undoes=undoes and deed.asks == "abandon")
    if deed.asks == "fresh":
        label = _("I have checked with the provider, and the earlier call need not count")
        form.fields["checked"] = forms.BooleanField(label=label)
    return form


def _do(
    request: Any, record: Any, deed: deeds.Deed, form: Any, own: Any, back: str
) -> HttpResponseRedirect:
    options = arguments.of_form(deed.declared, own) if deed.declared else {}
    if form.cleaned_data.get("keep"):
        options["compensate"] = False
    who = {"by": request.user, "reason": form.cleaned_data["reason"]}
    try:
        deed.run(expected_version=record.state_version, **who, **options)
    except PermissionDenied:
        raise
    except Exception as error:
        if transaction.get_connection(record.workflow.db).needs_rollback:
            raise
        return refuse(request, explain(error, record), back)
    text = _("%(action)s: done for “%(record)s”.") % {"action": deed.label, "record": record}
    messages.success(request, text)
    return HttpResponseRedirect(back)


def explain(error: Exception, record: Any) -> str:
    if isinstance(error, StaleRecord):
        return moved_on(record)
    if isinstance(error, ValidationError):
        return " ".join(error.messages)
    info = capture(error, "")
    if isinstance(error, REFUSALS):
        return info.message
    logger.error("An action on %s %s raised.", record._meta.label, record.pk, exc_info=error)
    return _("It raised %(exception)s: %(message)s") % vars(info)


def refuse(request: Any, why: str, back: str) -> HttpResponseRedirect:
    messages.error(request, f"{_('Nothing was done.')} {why}")
    return HttpResponseRedirect(back)
