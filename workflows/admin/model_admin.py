"""`WorkflowAdmin`."""

from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.db import transaction
from django.http import HttpResponseRedirect
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from workflows.admin import acting, changelist, console, editing, pages
from workflows.admin.record import RecordPage
from workflows.admin.scope import Scope, window
from workflows.models import Status
from workflows.models.identity import database_of

SAVE_AND_RETRY = "_retry"


class WorkflowAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """A workflow model's admin. Registering one also gives its site the inbox and the overview."""

    paginator = changelist.EstimatingPaginator
    show_full_result_count = False

    def __init__(self, model: Any, admin_site: admin.AdminSite) -> None:
        if not hasattr(model, "_workflow_graph"):
            raise TypeError(
                f"{model._meta.label} is not a workflow, so WorkflowAdmin cannot show it. "
                f"Derive it from workflows.models.Workflow, or register it with a ModelAdmin."
            )
        super().__init__(model, admin_site)
        console.install(admin_site)
        # Added here, so that a subclass's own `actions` do not replace them.
        for action, is_offered in changelist.actions(model) if self.actions is not None else ():
            self.actions = [*(self.actions or ()), action]
            if not hasattr(self, f"has_{action.__name__}_permission"):
                setattr(self, f"has_{action.__name__}_permission", is_offered)

    def get_urls(self) -> list[URLPattern]:
        name = f"{self.opts.app_label}_{self.opts.model_name}_workflow"
        view = self.admin_site.admin_view(partial(acting.act, self))
        return [
            path("<path:object_id>/workflow/<str:slug>/act/", view, name=name),
            *super().get_urls(),
        ]

    # The changelist.

    def get_changelist(self, request: Any, **kwargs: Any) -> Any:
        return changelist.WorkflowChangeList

    def get_list_display(self, request: Any) -> Any:
        own = super().get_list_display(request)
        ours = (self.model.state_field, "workflow_status")
        return [*own, *(name for name in ours if name not in own)]

    def get_list_filter(self, request: Any) -> Any:
        own = [one for one in super().get_list_filter(request) if one != self.model.state_field]
        return [changelist.StatusFilter, changelist.StateFilter, *own]

    @admin.display(description=gettext_lazy("status"))
    def workflow_status(self, record: Any) -> str:
        status = Status(getattr(record, "_listed_status", None) or record.workflow.status)
        pill = format_html('<span class="wf-pill wf-{}">{}</span>', status.value, status.label)
        if error := truncatechars(getattr(record, "_listed_error", ""), 300):
            return format_html('{0} <span class="wf-clipped" title="{1}">{1}</span>', pill, error)
        return pill

    def get_changelist_form(self, request: Any, **kwargs: Any) -> Any:
        return editing.guarded(super().get_changelist_form(request, **kwargs))

    def changelist_view(self, request: Any, extra_context: Any = None) -> Any:
        response = super().changelist_view(request, extra_context)
        if "cl" in (getattr(response, "context_data", None) or ()):
            scope = Scope([window(self, self.get_queryset(request))])
            overview = pages.url(self.admin_site, "overview", self.opts.label_lower)
            context = {"banners": pages.banners(scope), "workflow_overview": overview}
            pages.wrap(response, "change_list", **context)
        return response

    # The record's page.

    def get_object(self, request: Any, object_id: str, from_field: Any = None) -> Any:
        record = super().get_object(request, object_id, from_field)
        if record is not None and record._state.db != database_of(record):
            # A replica may lag, and the page's version would then be refused.
            try:
                record.refresh_from_db(using=database_of(record))
            except record.DoesNotExist:
                return None
        return record

    def get_readonly_fields(self, request: Any, obj: Any = None) -> Any:
        own, state = super().get_readonly_fields(request, obj), self.model.state_field
        return own if state in own else [*own, state]

    def get_form(self, request: Any, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return editing.guarded(super().get_form(request, obj, change, **kwargs))

    def changeform_view(
        self, request: Any, object_id: Any = None, form_url: str = "", extra_context: Any = None
    ) -> Any:
        view = partial(super().changeform_view, request, object_id, form_url, extra_context)
        if request.method != "POST" or object_id is None:
            return view()
        try:
            with transaction.atomic(window(self, self.get_queryset(request)).db):
                return view()
        except acting.REFUSALS as error:
            record = self.get_object(request, unquote(object_id))
            why = acting.explain(error, record) if record else str(error)
            return acting.refuse(request, why, request.get_full_path())

    def render_change_form(self, request: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().render_change_form(request, context, *args, **kwargs)
        if (record := context.get("original")) is not None:
            # After an error, the form's own copy holds values that were not saved.
            stored = record if request.method != "POST" else self._stored(request, context)
            pages.wrap(response, "change_form", run=RecordPage(self, request, stored or record))
        return response

    def _stored(self, request: Any, context: Any) -> Any:
        return self.get_object(request, unquote(context["object_id"]), context.get("to_field"))

    def response_change(self, request: Any, obj: Any) -> Any:
        if SAVE_AND_RETRY not in request.POST:
            return super().response_change(request, obj)
        reason = request.POST.get("_reason", "").strip()
        obj.retry(by=request.user, reason=reason, expected_version=obj.state_version)
        messages.success(request, _("“%s” was saved, and is being retried.") % obj)
        return HttpResponseRedirect(request.get_full_path())
