"""The inbox: open failures, in groups or one by one, and what is done to many at once."""

from collections.abc import Sequence
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import Q, QuerySet
from django.http import HttpResponseBase, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext as _

from workflows.admin import batches, export, groups, pages
from workflows.admin.aims import ACTIONS, FailureAim
from workflows.admin.confirming import Ticket, confirm
from workflows.admin.filters import Facets, Filters
from workflows.admin.scope import Link, Scope, unseen, workflow_name
from workflows.models import Failure

PAGE = 50


def show(site: Any, request: Any) -> HttpResponseBase:
    filters, scope, now = Filters(request.GET), Scope.of(site, request), timezone.now()
    if not filters.is_valid():
        return _unreadable(site, request, filters)
    # Before the failures, or a batch that ends between the two would leave the page stale for good.
    running = batches.running(site, request)
    given = filters.given
    matching = scope.failures(filters.selection(now))
    facets, page = Facets(matching), given.get("page", 1)
    # With one more than is shown, which tells whether there is a next page.
    wanted = slice((page - 1) * PAGE, page * PAGE + 1)
    in_group = "fingerprint" in given
    one_by_one = in_group or "view" in given
    rows: list[Any]
    if one_by_one:
        rows = _failures(scope, matching, facets, wanted)
    else:
        rows = groups.find(matching, now, wanted, recent="order" in given)
        for group in rows:
            group.query = filters.query(
                workflow=group.model, step=group.step, fingerprint=group.fingerprint
            )
    return pages.render(
        site,
        request,
        "inbox",
        _("Group of failures") if in_group else _("Failures"),
        [pages.inbox_link(site)] if in_group else [],
        tab="inbox",
        banners=[*pages.banners(scope), *_unseen(scope, request)],
        running=running,
        filters=filters,
        kept={name: value for name, value in given.items() if name not in ("q", "page")},
        sidebar=facets.sidebar(filters),
        total=facets.total,
        rows=rows[:PAGE],
        one_by_one=one_by_one,
        example=rows[0] if in_group and rows else None,
        actions=_offered(scope, request.user, facets),
        queries={
            "here": filters.query(),
            "groups": filters.query(view=None, fingerprint=None),
            "records": filters.query(view="records", order=None),
            "largest": filters.query(order=None),
            "recent": filters.query(order="recent"),
            "previous": page > 1 and filters.query(page=page - 1),
            "next": len(rows) > PAGE and filters.query(page=page + 1),
        },
    )


def _failures(
    scope: Scope, querysets: Sequence[QuerySet[Failure]], facets: Facets, wanted: slice
) -> list[Any]:
    """Newest first, one database after another."""
    found: list[Any] = []
    start, stop = wanted.start, wanted.stop
    for failures in querysets:
        size = facets.by_database[failures.db]
        if start < size and stop > 0:
            ids = list(failures.order_by("-id").values_list("id", flat=True)[max(start, 0) : stop])
            found += Failure.objects.using(failures.db).filter(pk__in=ids).order_by("-id")
        start, stop = start - size, stop - size
    links = scope.links((one._state.db, one.model, one.record) for one in found)
    for one in found:
        one.workflow, one.value = workflow_name(one.model), f"{one.pk} {one._state.db}"
        one.link = links.get((one._state.db, one.model, one.record), Link(one.record))
    return found


def _offered(scope: Scope, user: Any, facets: Facets) -> list[str]:
    shown = facets.counts["workflow"]
    return [
        name
        for name, action in ACTIONS.items()
        if any(facets.kinds[kind] for kind in action.kinds)
        and any(
            shown[label]
            for window in scope.permitted(user, action.permission).windows
            for label in window.labels
        )
    ]


def _unseen(scope: Scope, request: Any) -> list[pages.Banner]:
    if getattr(request.user, "is_superuser", False) and (missing := unseen(scope)):
        text = _("Failures of %s are not shown: no admin on this site lists their records.")
        return [pages.Banner("info", text % ", ".join(missing))]
    return []


def bulk(site: Any, request: Any) -> HttpResponseBase:
    """Acts on the ticked groups or failures, or with none ticked on all that match."""
    filters, scope = Filters(request.GET), Scope.of(site, request)
    if not filters.is_valid():
        return _unreadable(site, request, filters)
    data = request.POST if request.method == "POST" else request.GET
    action, ticket = data.get("action"), Ticket.of(request, scope.databases)
    selection = filters.selection(ticket.moment)
    chosen = [selection.failures(db).filter(_ticked(data, db)) for db in scope.databases]
    if action == "export":
        return export.response([scope.restrict(failures) for failures in chosen])
    if action not in ACTIONS:
        raise BadRequest(f"action must be export or one of {', '.join(ACTIONS)}.")
    return confirm(
        site,
        request,
        FailureAim(action, scope, request.user, chosen, ticket),
        ticket,
        back=pages.url(site, "failure_changelist") + filters.query(),
        trail=[pages.inbox_link(site)],
        carried=[
            (name, one) for name in ("action", "group", "failure") for one in data.getlist(name)
        ],
    )


def _ticked(data: Any, db: str) -> Q:
    values, failures = data.getlist("group"), data.getlist("failure")
    if not values and not failures:
        return Q()
    pairs = (value.partition(" ") for value in failures)
    ids = [
        int(pk) for pk, _space, alias in pairs if alias == db and pk.isdecimal() and len(pk) < 19
    ]
    in_groups = (groups.matching(value) for value in values if "\0" not in value)
    return Q(Q(pk__in=ids), *in_groups, _connector=Q.OR)


def _unreadable(site: Any, request: Any, filters: Filters) -> HttpResponseRedirect:
    messages.error(request, filters.problem)
    return HttpResponseRedirect(pages.url(site, "failure_changelist"))
