"""What a bulk action is aimed at, in the terms in which its confirmation shows it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from django.core.exceptions import PermissionDenied
from django.db.models import Case, Count, F, OuterRef, Q, QuerySet, Subquery, TextField, When
from django.db.models.functions import Cast, Coalesce
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from workflows.admin.scope import Scope, workflow_name
from workflows.definition import registry
from workflows.definition.graph import ABANDONED, Kind
from workflows.engine import compensation
from workflows.models import Execution, Failure
from workflows.models.identity import all_rows
from workflows.models.lookups import among, uncompiled
from workflows.models.queryset import labels, record_pk
from workflows.operations import parts
from workflows.templatetags.workflows_console import number

if TYPE_CHECKING:
    from workflows.admin.confirming import Ticket


class Action(NamedTuple):
    verb: Any
    permission: str
    kinds: Collection[str]


ACTIONS = {
    "retry": Action(gettext_lazy("Retry"), "retry", Failure.RETRIABLE),
    "abandon": Action(
        gettext_lazy("Abandon"), "abandon", sorted(set(Failure.Kind) - {Failure.Kind.COMPENSATION})
    ),
    "dismiss": Action(gettext_lazy("Dismiss"), "abandon", Failure.DISMISSIBLE),
}


class Line(NamedTuple):
    workflow: str
    state: str
    # The step that will run, or the state that they go to.
    then: str


def verb(action: str) -> str:
    return str(ACTIONS[action].verb if action in ACTIONS else capfirst(action.replace("_", " ")))


class FailureAim:
    """Open failures that existed when the ticket was issued."""

    def __init__(
        self,
        action: str,
        scope: Scope,
        user: Any,
        chosen: Sequence[QuerySet[Failure]],
        ticket: "Ticket",
    ) -> None:
        self.action, self._scope = action, scope
        self._permitted = scope.permitted(user, ACTIONS[action].permission)
        if not self._permitted.windows:
            raise PermissionDenied
        allowed = sorted({label for one in self._permitted.windows for label in one.labels})
        self._chosen = [
            _with_present_state(one.filter(pk__lte=ticket.newest.get(one.db, 0)), allowed)
            for one in chosen
        ]
        applicable = Q(kind__in=ACTIONS[action].kinds, model__in=allowed)
        if action == "abandon":
            for label in allowed:
                graph = registry.graphs()[label]
                applicable &= ~Q(now_in__in=list(filter(graph.is_end, graph.states)), model=label)
        self._applicable = applicable
        self.querysets = [self._permitted.restrict(one.filter(applicable)) for one in self._chosen]
        self.lines: Counter[Line] = Counter()
        self.unknown = 0
        self._workflows: set[tuple[str, str]] = set()
        for failures in self.querysets:
            rows = failures.annotate(now_in=F("now_in"))
            rows = rows.values_list("model", "now_in", "step", "retry_to")
            counts = {"all": Count("id"), "unknown": Count("id", filter=Q(outcome_unknown=True))}
            with uncompiled(failures.db):
                groups = list(rows.annotate(**counts))
            for label, state, step, retry_to, count, unknown in groups:
                then = {"retry": retry_to or step, "abandon": ABANDONED}.get(action, step)
                self.lines[Line(workflow_name(label), state, then)] += count
                self.unknown += unknown
                self._workflows.add((failures.db, label))
        self.count = self.lines.total()
        self.remarks: list[str] = []

    @property
    def subject(self) -> str:
        if self.action == "abandon":
            text = ngettext("the record of %s failure", "the records of %s failures", self.count)
        else:
            text = ngettext("%s failure", "%s failures", self.count)
        return text % number(self.count)

    @cached_property
    def notes(self) -> list[str]:
        others = 0
        for failures in self._chosen:
            with uncompiled(failures.db):
                rest = failures.exclude(self._applicable)
                others += self._scope.restrict(rest).count() if rest.exists() else 0
        if not others:
            return self.remarks
        text = ngettext(
            "%s other failure is left out: this does not apply to it, or you lack the permission.",
            "%s other failures are left out: this does not apply to them, or you lack the "
            "permission.",
            others,
        )
        return [*self.remarks, text % number(others)]

    def undone(self) -> Counter[Line]:
        found: Counter[Line] = Counter()
        for failures in self.querysets:
            for label in (label for db, label in self._workflows if db == failures.db):
                found += _undone(failures.db, label, failures.filter(model=label).values("record"))
        return found

    def parts(self) -> Iterator[parts.Part]:
        for part in parts.of_failures(self.querysets):
            window = self._permitted.through(part.db, part.label)[0]
            yield part._replace(label=window.model_for(part.label)._meta.label_lower)


class RecordAim:
    """Records of a changelist, to be abandoned or put through a transition."""

    def __init__(self, action: str, records: Any, versions: Mapping[str, int], seen: int) -> None:
        self.action, self._versions, self._seen = action, versions, seen
        model, graph = records.model, records.model._workflow_graph
        declared = graph.transitions.get(action)
        then = " / ".join(route.to for route in declared.routes) if declared else ABANDONED
        self.lines: Counter[Line] = Counter()
        self._passed_over, states = 0, []
        for state, count in records.values_list(model.state_field).annotate(Count("pk")):
            if declared.leaves(state) if declared else not graph.is_end(state):
                self.lines[Line(workflow_name(graph.label), state, then or state)] += count
                states.append(state)
            else:
                self._passed_over += count
        self.records = records.filter(**{f"{model.state_field}__in": states})
        self.count = self.lines.total()
        self.remarks: list[str] = []

    @property
    def subject(self) -> str:
        meta = self.records.model._meta
        name = meta.verbose_name if self.count == 1 else meta.verbose_name_plural
        return f"{number(self.count)} {name}"

    @property
    def notes(self) -> list[str]:
        text = _("Left out, as their state does not allow it: %s.") % number(self._passed_over)
        return [*self.remarks, text] if self._passed_over else self.remarks

    @cached_property
    def unknown(self) -> int:
        failures = Failure.objects.using(self.records.db).filter(outcome_unknown=True)
        return failures.filter(model__in=labels(self.records.model), record__in=self._keys).count()

    def undone(self) -> Counter[Line]:
        db, family = self.records.db, labels(self.records.model)
        return sum((_undone(db, label, self._keys) for label in family), Counter())

    def parts(self) -> Iterator[parts.Part]:
        return parts.of_records(self.records, self._versions, self._seen)

    @property
    def _keys(self) -> Any:
        return self.records.values_list(Cast("pk", TextField()))


def _with_present_state(failures: Any, workflows: Sequence[str]) -> Any:
    """Names it `now_in`. A failure that holds nothing up stays open while its record moves on."""
    cases = []
    for index, label in enumerate(workflows):
        model, key = registry.graphs()[label].model, f"own_key_{index}"
        failures = failures.alias(**{key: Case(When(model=label, then=record_pk(model)))})
        record = all_rows(model, failures.db).filter(pk=OuterRef(key)).order_by()
        state = Subquery(record.values(model.state_field), output_field=TextField())
        cases.append(When(~Q(kind__in=Failure.BLOCKING), model=label, then=state))
    return failures.alias(now_in=Coalesce(Case(*cases), "state", output_field=TextField()))


def _undone(db: str, label: str, keys: Any) -> Counter[Line]:
    """For each compensation, on how many of these records it would run."""
    tasks = registry.graphs()[label].tasks.values()
    undos = {task.gate: task for task in tasks if task.kind is Kind.UNDO}
    executions = Execution.objects.using(db).filter(
        among("record", keys), model=label, lane__in=undos
    )
    pending = executions.filter(compensation.HAPPENED, compensation.STANDS)
    counts = pending.values_list("lane").annotate(Count("record", distinct=True))
    name = workflow_name(label)
    with uncompiled(db):
        return Counter({Line(name, undos[lane].state, undos[lane].name): n for lane, n in counts})
