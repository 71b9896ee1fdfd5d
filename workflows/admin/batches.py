"""The pages of bulk actions that run on the cluster."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponseBase, HttpResponseNotAllowed, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from workflows.admin import pages
from workflows.admin.aims import ACTIONS, verb
from workflows.admin.scope import Link, Scope, workflow_name
from workflows.operations import batches
from workflows.operations.batches import Progress
from workflows.templatetags.workflows_console import number


@dataclass(frozen=True)
class Row:
    progress: Progress
    url: str

    @property
    def title(self) -> str:
        total = self.progress.total
        text = ngettext("%(verb)s %(count)s record", "%(verb)s %(count)s records", total)
        return text % {"verb": verb(self.progress.batch.action), "count": number(total)}

    @property
    def workflows(self) -> str:
        return ", ".join(sorted(map(workflow_name, self.progress.workflows)))


def running(site: Any, request: Any) -> list[Row]:
    return _visible(site, request, batches.running())


def index(site: Any, request: Any) -> HttpResponseBase:
    rows = _visible(site, request, batches.recent())
    return pages.render(
        site,
        request,
        "batches",
        _("Bulk actions"),
        tab="batches",
        banners=pages.banners(Scope.of(site, request)),
        rows=rows,
        running=any(row.progress.running for row in rows),
        days=batches.KEPT_FOR.days,
    )


def show(site: Any, request: Any, batch: UUID) -> HttpResponseBase:
    row, scope = _one(site, request, batch), Scope.of(site, request)
    progress, tally = row.progress, row.progress.tally
    examples = [
        (why, (str(share._state.db), label, key))
        for share in progress.shares
        for why, records in share.examples.items()
        for label, key in records
    ]
    links = scope.links(address for _why, address in examples)
    skipped = [
        (why, count, [links[one] for of, one in examples if of == why and one in links])
        for why, count in tally.reasons.most_common()
    ]
    return pages.render(
        site,
        request,
        "batch",
        row.title,
        [Link(_("Bulk actions"), pages.url(site, "batches"))],
        tab="batches",
        banners=pages.banners(scope),
        row=row,
        tally=tally,
        skipped=skipped,
        running=progress.running,
        may_stop=_may_stop(scope, request.user, progress),
    )


def stop(site: Any, request: Any, batch: UUID) -> HttpResponseBase:
    if request.method != "POST":
        return HttpResponseNotAllowed(["POST"])
    row = _one(site, request, batch)
    if not _may_stop(Scope.of(site, request), request.user, row.progress):
        raise PermissionDenied
    if batches.stop(batch, by=request.user):
        messages.success(request, _("Stopped. What was already done stays done."))
    else:
        messages.warning(request, _("It had already ended."))
    return HttpResponseRedirect(row.url)


def _one(site: Any, request: Any, batch: UUID) -> Row:
    progress = batches.progress(batch)
    if not (rows := _visible(site, request, [progress] if progress else [])):
        raise Http404(_("There is no such bulk action."))
    return rows[0]


def _visible(site: Any, request: Any, found: list[Progress]) -> list[Row]:
    scope = Scope.of(site, request)
    return [
        Row(progress, pages.url(site, "batch", progress.batch.pk))
        for progress in found
        if _owns_or_covers(scope, request.user, progress)
    ]


def _may_stop(scope: Scope, user: Any, progress: Progress) -> bool:
    action = ACTIONS.get(progress.batch.action)
    permitted = scope.permitted(user, action.permission if action else "change")
    return _owns_or_covers(permitted, user, progress)


def _owns_or_covers(scope: Scope, user: Any, progress: Progress) -> bool:
    """Another's batch counts records that a user with only some rows must not learn of."""
    return progress.batch.actor == str(user.pk) or all(
        scope.sees_all(str(share._state.db), label)
        for share in progress.shares
        for label in share.workflows
    )
