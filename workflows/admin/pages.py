"""What the console's pages share: their frame, their addresses and their banners."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from workflows.admin.scope import Link, Scope, workflow_name
from workflows.operations import health
from workflows.templatetags.workflows_console import span


class Banner(NamedTuple):
    level: str
    text: str


def url(site: Any, name: str, *args: Any) -> str:
    return reverse(f"admin:workflows_{name}", args=args, current_app=site.name)


def inbox_link(site: Any) -> Link:
    return Link(_("Failures"), url(site, "failure_changelist"))


def render(
    site: Any, request: Any, name: str, title: str, trail: Sequence[Link] = (), **context: Any
) -> TemplateResponse:
    request.current_app = site.name
    frame = {**site.each_context(request), "title": title, "subtitle": None, "trail": trail}
    return TemplateResponse(request, f"workflows/admin/{name}.html", {**frame, **context})


def wrap(response: Any, name: str, **context: Any) -> None:
    """Lays one of our templates over the one that Django chose, which may be the project's."""
    if isinstance(response, TemplateResponse) and response.context_data is not None:
        parent = response.resolve_template(response.template_name)
        response.context_data.update(context, workflow_parent=parent)
        response.template_name = f"workflows/admin/{name}.html"


def banners(scope: Scope, *, pauses: bool = True) -> list[Banner]:
    """Why work may not be moving."""
    found = []
    for db in scope.databases:
        pulse = health.pulse(db)
        if pulse.stalled:
            text = _(
                "Work has been due for %(wait)s and no worker is alive. "
                "Start one with “manage.py qcluster”."
            )
            found.append(Banner("error", text % {"wait": span(pulse.oldest_wait or 0)}))
        if lanes := [one for one in pulse.unserved if scope.through(db, one.partition("/")[0])]:
            text = _("No live worker knows %(work)s. Restart the cluster with the present code.")
            found.append(Banner("warning", text % {"work": ", ".join(lanes)}))
        for pause in pulse.pauses if pauses else ():
            if scope.through(db, pause.model):
                text = _("%(workflow)s: the step “%(step)s” is paused.")
                text %= {"workflow": workflow_name(pause.model), "step": pause.step}
                why = ": ".join(filter(None, [pause.actor_name, pause.reason]))
                found.append(Banner("warning", f"{text} {why}"))
    return list(dict.fromkeys(found))
