"""Puts the pages that belong to no one model on an admin site, and in its index."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.urls import URLPattern, path
from django.utils.functional import lazy
from django.utils.translation import gettext as _

from workflows.admin import batches, inbox, overview, pages
from workflows.admin.scope import Scope
from workflows.models import Failure
from workflows.operations import health

# The count beside the link is on every page of the admin, so it must stay cheap.
COUNT_CAP = 10_000

_PAGES: dict[str, tuple[str, Callable[..., Any]]] = {
    "failure_changelist": ("", inbox.show),
    "failure_bulk": ("bulk/", inbox.bulk),
    "batches": ("batches/", batches.index),
    "batch": ("batches/<uuid:batch>/", batches.show),
    "batch_stop": ("batches/<uuid:batch>/stop/", batches.stop),
    "overviews": ("overview/", overview.index),
    "overview": ("overview/<str:model>/", overview.show),
    "pause": ("overview/<str:model>/<path:step>/pause/", overview.pause),
    "resume": ("overview/<str:model>/<path:step>/resume/", overview.resume),
}


class FailureAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """For whoever may view some workflow. A failure's row itself is never edited."""

    def get_urls(self) -> list[URLPattern]:
        return [
            path(route, self._guarded(view), name=f"workflows_{name}")
            for name, (route, view) in _PAGES.items()
        ]

    def _guarded(self, view: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(request: Any, **arguments: Any) -> Any:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(self.admin_site, request, **arguments)

        return self.admin_site.admin_view(guarded)

    def has_module_permission(self, request: Any) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: Any, obj: Any = None) -> bool:
        return bool(Scope.of(self.admin_site, request).windows)

    def has_add_permission(self, request: Any) -> bool:
        return False

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: Any, obj: Any = None) -> bool:
        return False


def install(site: Any) -> None:
    if site.is_registered(Failure):
        return
    site.register(Failure, FailureAdmin)
    list_apps = site.get_app_list

    # A `ModelAdmin` has no say in its own entry, and projects need not subclass their site.
    def get_app_list(request: Any, *args: Any, **kwargs: Any) -> Any:
        apps = list_apps(request, *args, **kwargs)
        for app in apps:
            for entry in [one for one in app.get("models", ()) if one.get("model") is Failure]:
                entry["name"] = lazy(_counted, str)(site, request)
                other = {"model": None, "object_name": "Overview", "name": _("Overview")}
                app["models"].append({**entry, **other, "admin_url": pages.url(site, "overviews")})
        return apps

    site.get_app_list = get_app_list


def _counted(site: Any, request: Any) -> str:
    known = vars(request)
    if "_workflows_count" not in known:
        querysets = Scope.of(site, request).failures()
        counts = (health.count(failures.values("pk"), COUNT_CAP) for failures in querysets)
        known["_workflows_count"] = sum(counts, health.Count())
    return _("Failures (%s)") % str(known["_workflows_count"])
