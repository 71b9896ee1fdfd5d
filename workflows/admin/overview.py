"""How each workflow is doing, and pausing its steps."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponseBase, HttpResponseNotAllowed, HttpResponseRedirect
from django.utils import formats, timezone
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from workflows import clock, diagrams
from workflows.admin import pages
from workflows.admin.changelist import StateFilter
from workflows.admin.charts import Bar, bars
from workflows.admin.confirming import ReasonForm
from workflows.admin.scope import Link, Scope, Window, model_url
from workflows.models import History
from workflows.operations import activity, health, pauses
from workflows.templatetags.workflows_console import exact, number, span

# The length and the number of the periods that each chart shows.
RANGES = {
    "hour": (gettext_lazy("Past hour"), timedelta(minutes=2), 30),
    "day": (gettext_lazy("Past 24 hours"), timedelta(hours=1), 24),
    "week": (gettext_lazy("Past 7 days"), timedelta(hours=6), 28),
}


class Chart(NamedTuple):
    name: str
    title: str
    summary: str
    peak: str
    bars: Sequence[Bar]

    @property
    def width(self) -> str:
        return str(10 * len(self.bars))


class _Capped(int):
    """A count that the diagram writes as "10,000+"."""

    def __format__(self, spec: str) -> str:
        return f"{super().__format__(spec)}+"


def index(site: Any, request: Any) -> HttpResponseBase:
    scope = Scope.of(site, request)
    banners, rows = pages.banners(scope, pauses=False), []
    for window in sorted(scope.windows, key=_name):
        found = health.of_workflow(window.records)
        banners += _troubles(window, found)
        under_way = [state.records for state in found.states if not state.is_end]
        rows.append(
            {
                "link": _link(site, window),
                "found": found,
                "under_way": sum(under_way, health.Count()),
                "backlog": found.total("backlog"),
                "wait": max((state.oldest_wait or 0 for state in found.states), default=0),
                "paused": [state.name for state in found.states if state.pause],
                "inbox": _inbox(site, window),
            }
        )
    workers = {one.pk for db in scope.databases for one in health.pulse(db).workers}
    context: dict[str, Any] = {"banners": banners, "rows": rows, "workers": len(workers)}
    return pages.render(site, request, "overviews", _("Overview"), tab="overview", **context)


def show(site: Any, request: Any, model: str) -> HttpResponseBase:
    window = _window(site, request, model)
    scope, found = Scope([window]), health.of_workflow(window.records)
    graph = found.graph
    chosen = request.GET.get("range") if request.GET.get("range") in RANGES else "day"
    periods = _periods(scope, window, *RANGES[chosen][1:])
    listed = model_url(window.admin, "changelist")
    links = {
        one.name: f"{listed}?{urlencode({StateFilter.parameter_name: one.name})}"
        for one in found.states
    }
    counts = {
        one.name: _Capped(one.records.value) if one.records.capped else one.records.value
        for one in found.states
    }
    return pages.render(
        site,
        request,
        "overview",
        _name(window),
        [Link(_("Overview"), pages.url(site, "overviews"))],
        tab="overview",
        banners=[*pages.banners(scope, pauses=False), *_troubles(window, found)],
        found=found,
        model=model,
        states=[(state, links[state.name]) for state in found.states],
        diagram=diagrams.svg(graph, counts=counts, links=links),
        may_pause=_may_pause(request.user, window),
        inbox=_inbox(site, window),
        listed=listed,
        ranges=[(name, label, name == chosen) for name, (label, *_rest) in RANGES.items()],
        charts=_charts(periods, RANGES[chosen][1]),
        since=periods[0].start,
        estimated=any(period.estimated for period in periods),
    )


def pause(site: Any, request: Any, model: str, step: str) -> HttpResponseBase:
    window, graph = _pausable(site, request, model, step)
    form = ReasonForm(request.POST if request.method == "POST" else None, required=True)
    here = _link(site, window)
    if form.is_valid():
        reason = form.cleaned_data["reason"]
        if pauses.pause(graph, step, window.db, by=request.user, reason=reason):
            messages.success(request, _("“%s” is paused.") % step)
        else:
            messages.warning(request, _("“%s” was already paused.") % step)
        return HttpResponseRedirect(here.url)
    trail = [Link(_("Overview"), pages.url(site, "overviews")), here]
    context: dict[str, Any] = {"forms": [form], "button": _("Pause"), "back": here.url}
    return pages.render(site, request, "pause", _("Pause “%s”?") % step, trail, **context)


def resume(site: Any, request: Any, model: str, step: str) -> HttpResponseBase:
    if request.method != "POST":
        return HttpResponseNotAllowed(["POST"])
    window, graph = _pausable(site, request, model, step)
    if pauses.resume(graph, step, window.db, by=request.user):
        messages.success(request, _("“%s” runs again.") % step)
    else:
        messages.warning(request, _("“%s” was not paused.") % step)
    return HttpResponseRedirect(_link(site, window).url)


def _window(site: Any, request: Any, model: str) -> Window:
    for window in Scope.of(site, request).windows:
        if window.admin.opts.label_lower == model:
            return window
    raise Http404(_("There is no such workflow."))


def _pausable(site: Any, request: Any, model: str, step: str) -> tuple[Window, Any]:
    window = _window(site, request, model)
    graph = window.admin.model._workflow_graph
    if not graph.task(step):
        raise Http404(_("There is no such step."))
    if not _may_pause(request.user, window):
        raise PermissionDenied
    return window, graph


def _may_pause(user: Any, window: Window) -> bool:
    """A pause holds every record, also those that this user is not shown."""
    covers_all = getattr(user, "is_superuser", False) or not window.narrowed
    return covers_all and pauses.may_pause(user, window.admin.model._workflow_graph)


def _name(window: Window) -> str:
    return str(capfirst(window.admin.opts.verbose_name_plural))


def _link(site: Any, window: Window) -> Link:
    return Link(_name(window), pages.url(site, "overview", window.admin.opts.label_lower))


def _inbox(site: Any, window: Window) -> str:
    query = urlencode({"workflow": window.admin.model._workflow_graph.label})
    return f"{pages.url(site, 'failure_changelist')}?{query}"


def _troubles(window: Window, found: health.WorkflowHealth) -> list[pages.Banner]:
    texts = {
        "jobless": _(
            "%(name)s: %(count)s in a step with no job, so nothing will run them. "
            "“manage.py workflows adopt --repair” gives them one."
        ),
        "stranded": _(
            "%(name)s: %(count)s in a state that the code no longer has. "
            "Move them with a migration, or abandon them."
        ),
    }
    return [
        pages.Banner("error", text % {"name": _name(window), "count": found.total(figure)})
        for figure, text in texts.items()
        if found.total(figure)
    ]


def _periods(scope: Scope, window: Window, length: timedelta, count: int) -> list[activity.Period]:
    now, step = datetime.now(UTC).timestamp(), length.total_seconds()
    first = clock.to_datetime((now // step - count + 1) * step) or timezone.now()
    entries = scope.restrict(History.objects.using(window.db))
    # Each entry of a user who sees only some rows costs a look at its record.
    sample = activity.SAMPLE // (4 if window.limited else 1)
    graph = window.admin.model._workflow_graph
    return activity.over_time(entries, graph, first, length, count, sample)


def _charts(periods: Sequence[activity.Period], length: timedelta) -> list[Chart]:
    def chart(name: str, title: str, values: Sequence[float], whole: float, text: Any) -> Chart:
        titles = [f"{exact(one.start)}: {text(v)}" for one, v in zip(periods, values, strict=True)]
        peak = _("Highest in %(period)s: %(value)s")
        peak %= {"period": span(length.total_seconds()), "value": text(max(values))}
        return Chart(
            name, title, text(whole), peak, bars(values, step=10, height=60, titles=titles)
        )

    def rate(errors: int, steps: int) -> float:
        return 100 * errors / (errors + steps) if errors else 0

    def percent(value: float) -> str:
        return _("%s%%") % formats.number_format(round(value, 1), 1)

    finished, steps = [one.finished for one in periods], [one.steps for one in periods]
    rates = [rate(one.errors, one.steps) for one in periods]
    overall = rate(sum(one.errors for one in periods), sum(steps))
    return [
        chart("finished", _("Runs finished"), finished, sum(finished), number),
        chart("steps", _("Steps done"), steps, sum(steps), number),
        chart("errors", _("Attempts that failed"), rates, overall, percent),
    ]
