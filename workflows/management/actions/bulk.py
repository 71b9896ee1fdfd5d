from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.core.management.base import CommandError
from django.db.models import Count, Min, Q, QuerySet

from workflows.definition import registry
from workflows.exceptions import WorkflowError
from workflows.management.actions.base import Action, add_confirmation, age, many
from workflows.models import Failure
from workflows.operations import applying, batches, parts, spelling
from workflows.operations.applying import Instruction, Tally
from workflows.operations.selection import Selection

_MOST_GROUPS = 20


class _OnFailures(Action):
    action = ""
    past = ""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("workflow", nargs="?", help="default: all")
        add("--step", help="the step, timer action or compensation that failed")
        add("--exception", metavar="CLASS", help="a bare or a dotted name")
        add("--kind", help=", ".join(Failure.Kind.values))
        add("--fingerprint", help="one group, as a dry run lists it")
        add("--search", metavar="TEXT", help="part of the message, or a primary key")
        add("--outcome", metavar="known|unknown", help="whether a call may have had its effect")
        add("--before", "--older-than", metavar="WHEN", help="opened before: a date or an age")
        add("--since", "--after", "--newer-than", metavar="WHEN", help="opened since")
        add("--reason", default="", help="stored in each record's history")
        add("--by", metavar="USERNAME", help="act as this user, with their permissions")
        add("--spread", "--over", metavar="DURATION", help="leave it to the cluster, at even pace")
        add("--background", action="store_true", help="leave it to the cluster")
        add_confirmation(parser)

    def extras(self) -> dict[str, Any]:
        raise NotImplementedError

    def run(self) -> None:
        options, selection = self.options, self._selection()
        spread = spelling.duration(options.spread).total_seconds() if options.spread else 0
        instruction = Instruction(self.action, self._user(), options.reason, self.extras())
        # What opens while the question waits for its answer was not shown, and is left out.
        chosen = [_so_far(selection.failures(db)) for db in self.databases()]
        total = self._preview(chosen)
        over = f" over {age(spread)}" if spread else ""
        if not total or not self.confirmed(f"{self.action.title()} their records{over}?"):
            return
        work = parts.of_failures(chosen)
        if spread or options.background:
            batch = batches.start(
                instruction, work, spread=spread, description="manage.py workflows"
            )
            self.say(f"The cluster will {self.action} them{over}. The admin shows batch {batch}.")
            return
        with self.bar(total) as bar:
            tally = applying.apply(instruction, work, bar)
        self._report(tally)

    def _selection(self) -> Selection:
        options = self.options
        graph = options.workflow and spelling.workflow(options.workflow)
        outcome = options.outcome and spelling.one_of(
            options.outcome, ["known", "unknown"], "an outcome"
        )
        return Selection(
            workflow=graph.label if graph else "",
            step=self._step(graph) if options.step else "",
            exception=options.exception or "",
            kind=spelling.one_of(options.kind, Failure.Kind.values, "a kind")
            if options.kind
            else "",
            fingerprint=options.fingerprint or "",
            search=options.search or "",
            outcome_unknown=outcome == "unknown" if outcome else None,
            opened_before=spelling.moment(options.before) if options.before else None,
            opened_after=spelling.moment(options.since) if options.since else None,
        )

    def _step(self, graph: Any) -> str:
        """A failure may also name a step that has since been removed."""
        names: set[str] = set()
        for one in registry.family(graph.model) if graph else registry.graphs().values():
            names.update(one.states, one.transitions, (task.name for task in one.tasks.values()))
        resting: dict[str, set[str]] = {}
        for db in self.databases():
            stored = Selection(workflow=graph.label if graph else "").failures(db)
            for state, step in stored.values_list("state", "step").distinct():
                resting.setdefault(state, set()).add(step)
        failed = {step for steps in resting.values() for step in steps}
        names |= failed
        step = spelling.one_of(self.options.step, sorted(names), "a step")
        if step in resting and step not in failed:
            raise WorkflowError(
                f"{step!r} is where the records wait. --step takes what failed: "
                f"{', '.join(sorted(resting[step]))}."
            )
        return step

    def _user(self) -> Any:
        if not (name := (self.options.by or "").strip()):
            return None
        users = get_user_model()
        for lookup in ("exact", "iexact"):
            matching = users._base_manager.filter(Q((f"{users.USERNAME_FIELD}__{lookup}", name)))
            if len(found := matching[:2]) == 1:
                return found[0]
        raise WorkflowError(f"{name!r} is not the {users.USERNAME_FIELD} of exactly one user.")

    def _preview(self, chosen: Sequence[QuerySet[Failure]]) -> int:
        total = sum(failures.count() for failures in chosen)
        self.say(f"{many(total, 'open failure')} {'matches' if total == 1 else 'match'}.")
        rows = [row for failures in chosen for row in _groups(failures)]
        if rows:
            head = ("Failures", "Workflow", "Step", "Fingerprint", "Error")
            self.table(head, [(f"{count:,}", *rest) for count, *rest in rows], "><<<<")
        if others := total - sum(row[0] for row in rows):
            self.say(f"  and {others:,} in smaller groups.")
        if unknown := sum(failures.filter(outcome_unknown=True).count() for failures in chosen):
            self.say(f"For {unknown:,} the outcome is unknown: the call may have had its effect.")
        return total

    def _report(self, tally: Tally) -> None:
        self.say(f"{self.past} {many(tally.done, 'record')}, skipped {tally.skipped:,}.")
        for why, count in tally.reasons.most_common(_MOST_GROUPS):
            examples = ", ".join(" ".join(record) for record in tally.examples[why])
            self.say(f"  {count:,}: {why} Such as {examples}.")
        if left := tally.skipped - tally.reasons[applying.RESOLVED]:
            raise CommandError(f"{many(left, 'record')} could not be {self.past.lower()}.")


def _so_far(failures: QuerySet[Failure]) -> QuerySet[Failure]:
    newest = Failure.objects.using(failures.db).order_by("id").values_list("id", flat=True).last()
    return failures.filter(pk__lte=newest or 0)


def _groups(failures: QuerySet[Failure]) -> Collection[tuple[Any, ...]]:
    groups = failures.values_list("model", "step", "fingerprint")
    largest = list(groups.annotate(n=Count("id"), first=Min("id")).order_by("-n")[:_MOST_GROUPS])
    samples = failures.filter(pk__in=[first for *_, first in largest])
    messages = dict(samples.values_list("id", "message"))
    return [
        (count, *group, messages.get(first, "").partition("\n")[0][:70])
        for *group, count, first in largest
    ]


class Retry(_OnFailures):
    """Retry the records whose open failures match."""

    action, past = "retry", "Retried"

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--no-replay", action="store_true", help="drop journaled results")

    def extras(self) -> dict[str, Any]:
        return {"replay": not self.options.no_replay}


class Abandon(_OnFailures):
    """Abandon the records whose open failures match."""

    action, past = "abandon", "Abandoned"

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--no-compensate", action="store_true", help="undo no step")

    def extras(self) -> dict[str, Any]:
        return {"compensate": not self.options.no_compensate}
