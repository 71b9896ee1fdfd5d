import socket
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandError

from workflows.engine import census
from workflows.management.actions.base import Action, age, many
from workflows.models.identity import all_rows
from workflows.operations import health, spelling
from workflows.operations.health import Count, Pulse, StateHealth, WorkflowHealth

_COUNTS = ("records", "unstarted", "stranded", "jobless", "backlog")


class Status(Action):
    """Show workers, backlog and records by state. Exit with 1 if work is not being done."""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("workflows", nargs="*", metavar="workflow", help="show only these")
        add("--json", action="store_true", help="print JSON")
        add("--probe", action="store_true", help="only judge: count no records")
        add("--max-wait", metavar="DURATION", help="fail if due work has waited longer")
        add("--min-workers", type=int, default=0, metavar="N", help="fail with fewer alive")
        add("--local", action="store_true", help="fail unless a worker on this host is alive")

    def run(self) -> None:
        options = self.options
        wanted = [spelling.workflow(name) for name in options.workflows]
        limits = health.Limits(
            spelling.duration(options.max_wait).total_seconds() if options.max_wait else None,
            options.min_workers,
            socket.gethostname() if options.local else "",
        )
        found = []
        for db in self.databases():
            graphs = [] if options.probe else census.graphs_on(db)
            shown = [graph for graph in graphs if graph in wanted or not wanted]
            reports = [health.of_workflow(all_rows(graph.model, db)) for graph in shown]
            found.append((health.pulse(db), reports))
        problems = [problem for pulse, _reports in found for problem in pulse.problems(limits)]
        if options.json:
            databases = {pulse.db: _database(pulse, reports) for pulse, reports in found}
            self.dump({"healthy": not problems, "problems": problems, "databases": databases})
        else:
            for pulse, reports in found:
                self._show(pulse, reports)
        if problems:
            raise CommandError(" ".join(problems))

    def _show(self, pulse: Pulse, reports: list[WorkflowHealth]) -> None:
        hosts = ", ".join(dict.fromkeys(worker.host for worker in pulse.workers))
        alive = f"{many(len(pulse.workers), 'live worker')}{hosts and ' on '}{hosts}"
        self.say(f"Database {pulse.db!r}: {alive}.")
        for pause in pulse.pauses:
            by = f" by {pause.actor_name}" if pause.actor_name else ""
            why = f": {pause.reason}" if pause.reason else ""
            self.say(f"Paused: {pause.lane}, at {pause.paused_at:%Y-%m-%d %H:%M %Z}{by}{why}")
        for report in reports:
            self._show_workflow(report)

    def _show_workflow(self, report: WorkflowHealth) -> None:
        rows = [
            (
                state.name,
                state.records,
                state.backlog or "",
                state.running or "",
                age(state.oldest_wait),
                ", ".join(_notes(state)),
            )
            for state in report.states
            if state.records or state.backlog or state.pause
        ]
        if report.stateless:
            rows.append(("(none)", report.stateless, "", "", "", "not started"))
        summary = f"{report.failures} in the inbox" if rows else "no records"
        self.say()
        self.say(f"{report.graph.model._meta.label}: {summary}")
        if rows:
            self.table(("State", "Records", "Due", "Running", "Waited", ""), rows, "<>>>><")


def _notes(state: StateHealth) -> Iterator[str]:
    if state.pause:
        yield "paused"
    if state.unstarted:
        yield f"{state.unstarted} not started"
    if not state.known:
        yield "not a state in the code" + ": see `workflows check`" * bool(state.stranded)
    if state.jobless:
        yield f"{state.jobless} with no job: see `workflows check`"


def _database(pulse: Pulse, reports: list[WorkflowHealth]) -> dict[str, Any]:
    return {
        "workers": [{"host": worker.host, "pid": worker.pid} for worker in pulse.workers],
        "stalled": pulse.stalled,
        "oldest_wait": pulse.oldest_wait,
        "unserved": pulse.unserved,
        "pauses": [
            {"workflow": p.model, "step": p.step, "by": p.actor_name, "reason": p.reason}
            for p in pulse.pauses
        ],
        "workflows": {report.graph.model._meta.label: _workflow(report) for report in reports},
    }


def _workflow(report: WorkflowHealth) -> dict[str, Any]:
    states = {
        state.name: {
            **_figures(**{name: getattr(state, name) for name in _COUNTS}),
            "known": state.known,
            "paused": bool(state.pause),
            "running": state.running,
            "oldest_wait": state.oldest_wait,
        }
        for state in report.states
    }
    return {**_figures(failures=report.failures, stateless=report.stateless), "states": states}


def _figures(**counts: Count) -> dict[str, Any]:
    capped = [name for name, count in counts.items() if count.capped]
    return {**{name: count.value for name, count in counts.items()}, "capped": capped}
