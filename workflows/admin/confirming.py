"""A bulk action's confirmation, and its carrying out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from django import forms
from django.contrib import messages
from django.core import signing
from django.core.exceptions import BadRequest
from django.db.models import Max
from django.http import HttpResponseBase, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from workflows.admin import pages
from workflows.admin.aims import FailureAim, RecordAim, verb
from workflows.admin.scope import Link, Scope
from workflows.errors import MESSAGE_LIMIT
from workflows.models import Failure, History
from workflows.operations import batches, repeats
from workflows.operations.applying import Instruction, apply
from workflows.operations.tally import Tally
from workflows.templatetags.workflows_console import number, span

# Up to this many are done in the request, and so need no cluster.
AT_ONCE = 100
SPREADS = (60, 300, 900, 3600, 4 * 3600, 12 * 3600)
_SALT = "workflows.admin.confirming"


@dataclass(frozen=True)
class Ticket:
    """What a confirmation showed. It comes back with the answer, so nothing newer is touched."""

    moment: datetime
    # For each database, the id of its newest failure.
    newest: dict[str, int]
    # For each database, the id of its newest history entry.
    seen: dict[str, int]
    # None until it has been confirmed.
    count: int | None = None

    @classmethod
    def of(cls, request: Any, databases: Iterable[str]) -> Self:
        if "ticket" in request.POST:
            try:
                moment, *rest = signing.loads(request.POST["ticket"], salt=_SALT)
            except signing.BadSignature as error:
                raise BadRequest("The confirmation is damaged. Open it again.") from error
            return cls(datetime.fromisoformat(moment), *rest)
        ids = {db: Failure.objects.using(db).aggregate(id=Max("id"))["id"] for db in databases}
        seen = {db: repeats.newest(History.objects.using(db)) for db in ids}
        return cls(timezone.now(), {db: newest or 0 for db, newest in ids.items()}, seen)

    def __str__(self) -> str:
        values = [self.moment.isoformat(), self.newest, self.seen, self.count]
        return signing.dumps(values, salt=_SALT)


class ReasonForm(forms.Form):
    reason = forms.CharField(label=gettext_lazy("Reason"), max_length=MESSAGE_LIMIT)

    def __init__(self, data: Any, *, required: bool, undoes: bool = False) -> None:
        super().__init__(data)
        self.fields["reason"].required = required
        self.fields["reason"].help_text = _("Kept with your name, for others to read.")
        if undoes:
            self.fields["keep"] = forms.BooleanField(
                label=_("Abandon without undoing"),
                help_text=_("No compensation runs. What the steps did stays as it is."),
                required=False,
            )


def confirm(
    site: Any,
    request: Any,
    aim: FailureAim | RecordAim,
    ticket: Ticket,
    *,
    back: str,
    trail: Sequence[Link],
    carried: Sequence[tuple[str, str]],
    arguments: Any = None,
) -> HttpResponseBase:
    """`carried` are the fields that name the aim again. `arguments` is a transition's form."""
    if not aim.count:
        text = _("Nothing was done: there is nothing left that this applies to.")
        messages.warning(request, " ".join([text, *aim.notes]))
        return HttpResponseRedirect(back)
    answered = ticket.count is not None
    undone = aim.undone() if aim.action == "abandon" else None
    form = _form(aim, request.POST if answered else None, undoes=bool(undone))
    if aim.count > (ticket.count or 0) and answered:
        aim.remarks.append(_("More match now than you confirmed, so nothing was done yet."))
    elif form.is_valid() and (arguments is None or arguments.is_valid()):
        return _carry_out(site, request, aim, form, (ticket.count or 0) - aim.count, back)
    return pages.render(
        site,
        request,
        "confirm",
        _("%(verb)s %(subject)s?") % {"verb": verb(aim.action), "subject": aim.subject},
        trail,
        aim=aim,
        banners=pages.banners(Scope.of(site, request)),
        lines=aim.lines.most_common(),
        undone=undone and undone.most_common(),
        forms=[arguments, form] if arguments else [form],
        carried=[*carried, ("ticket", str(replace(ticket, count=aim.count)))],
        button=f"{verb(aim.action)} {aim.subject}",
        danger=aim.action == "abandon",
        on_cluster=aim.count > AT_ONCE,
        back=back,
    )


def _form(aim: FailureAim | RecordAim, data: Any, *, undoes: bool) -> ReasonForm:
    # Steps may have run since the confirmation, but "without undoing" must hold even so.
    undoes = undoes or (aim.action == "abandon" and "keep" in (data or ()))
    form = ReasonForm(data, required=aim.action in ("abandon", "dismiss"), undoes=undoes)
    if aim.action == "retry" and aim.count > 1:
        periods = [(str(seconds), _("Spread over %s") % span(seconds)) for seconds in SPREADS]
        form.fields["spread"] = forms.ChoiceField(
            label=_("Pace"),
            choices=[("", _("All at once")), *periods],
            help_text=_("Spreading spares a service that has just recovered."),
            required=False,
        )
    return form


def _carry_out(
    site: Any, request: Any, aim: FailureAim | RecordAim, form: ReasonForm, gone: int, back: str
) -> HttpResponseRedirect:
    data = form.cleaned_data
    options: dict[str, Any] = {"compensate": False} if data.get("keep") else {}
    if aim.action not in ("retry", "abandon", "dismiss"):
        options = {k: v for k, v in request.POST.lists() if k.startswith("argument-")}
    instruction = Instruction(aim.action, request.user, data["reason"], options)
    if gone:
        text = _("Left alone, as they had moved on since you were asked: %s.")
        messages.warning(request, text % number(gone))
    spread = int(data.get("spread") or 0)
    if not spread and aim.count <= AT_ONCE:
        _report(request, aim.action, apply(instruction, aim.parts()))
    elif batch := batches.start(instruction, aim.parts(), spread=spread, description=_gist(aim)):
        return HttpResponseRedirect(pages.url(site, "batch", batch))
    return HttpResponseRedirect(back)


def _gist(aim: FailureAim | RecordAim) -> str:
    lines = [f"{line.state} → {line.then}" for line, _count in aim.lines.most_common(4)]
    return ", ".join([*lines[:3], *["…"] * len(lines[3:])])


def _report(request: Any, action: str, tally: Tally) -> None:
    if tally.done:
        text = _("%(verb)s: %(count)s done.") % {"verb": verb(action), "count": tally.done}
        messages.success(request, text)
    for why, count in tally.reasons.most_common():
        messages.warning(request, _("%(count)s skipped. %(why)s") % {"count": count, "why": why})
