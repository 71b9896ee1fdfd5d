from argparse import ArgumentParser

from django.db.models import Q

from workflows.definition.declarations import Review
from workflows.definition.graph import Graph, Task
from workflows.exceptions import WorkflowError
from workflows.management.actions.base import Action, add_confirmation, age, batch_size, many
from workflows.models import Workflow
from workflows.operations import adopting, spelling
from workflows.operations.adopting import Adoption
from workflows.operations.conditions import condition
from workflows.operations.repairing import Lack, Need, Repair


class Adopt(Action):
    """Start the runs of stored records, or with --repair give started ones their missing jobs."""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("workflow")
        add("--database", help="default: the one that the model is written to")
        add("--filter", action="append", default=[], metavar="FIELD=VALUE", help="may be repeated")
        add("--exclude", action="append", default=[], metavar="FIELD=VALUE")
        add("--state", action="append", default=[], help="only records in this state")
        add("--into", metavar="STATE", help="where records with no state start")
        add("--repair", action="store_true", help="mend started records, and start none")
        add("--spread", "--over", metavar="DURATION", help="take this long, at an even pace")
        add("--batch-size", type=batch_size, default=adopting.BATCH, metavar="N")
        add_confirmation(parser)

    def run(self) -> None:
        options = self.options
        graph = spelling.workflow(options.workflow)
        db, wanted = self.home_of(graph), self._condition(graph)
        spread = spelling.duration(options.spread).total_seconds() if options.spread else 0
        work: Adoption | Repair
        if options.repair:
            if options.into:
                raise WorkflowError("--repair moves no record, so it takes no --into.")
            work = Repair(graph, db, wanted)
            total, verb = self._preview_repair(work), "Repair"
        else:
            work = Adoption(graph, db, wanted, options.into and spelling.state(graph, options.into))
            total, verb = self._preview(work), "Start"
        over = f" over {age(spread)}" if spread else ""
        if total and self.confirmed(f"{verb} {many(total, 'record')}{over}?"):
            with self.bar(total) as bar:
                done = work.start(bar, size=options.batch_size, pace=spread / total)
            self.say(f"{verb}ed {many(done, 'record')}.")

    def _condition(self, graph: Graph) -> Q:
        options = self.options
        parts = [condition(graph.model, text) for text in options.filter]
        parts += [~condition(graph.model, text) for text in options.exclude]
        if states := [spelling.state(graph, name) for name in options.state]:
            parts.append(Q((f"{graph.state_field}__in", states)))
        return Q(*parts)

    def _preview(self, adoption: Adoption) -> int:
        graph, preview = adoption.graph, adoption.preview()
        self.say(f"{graph.model._meta.label}: {many(preview.total, 'record')} to start.")
        if preview.total:
            rows = [(name, f"{n:,}", _then(graph, name)) for name, n in preview.states.items()]
            self.table(("State", "Records", "Then"), rows, "<><")
        for task, count in preview.firing.items():
            self.say(f"Fires at once for {many(count, 'record')}: {_timer(task)}.")
        for state, count in preview.unknown.items():
            self.say(f"Left out: {many(count, 'record')} in {state!r}, which is not a state.")
        if preview.total and graph.model.should_start is not Workflow.should_start:
            self.say("should_start() is not asked: the filter alone decides.")
        if not preview.total and (needy := Repair(graph, adoption.db, adoption.condition).count()):
            self.say(f"But the jobs of {many(needy, 'started record')} do not match: see --repair.")
        return preview.total

    def _preview_repair(self, repair: Repair) -> int:
        total = repair.count()
        self.say(f"{repair.graph.model._meta.label}: {many(total, 'record')} to repair.")
        if total:
            rows = [
                (need.state, f"{count:,}", _cure(need) + f", at once for {due:,}" * bool(due))
                for need, count, due in repair.preview()
            ]
            self.table(("State", "Records", "Repair"), rows, "<><")
        return total


def _then(graph: Graph, state: str) -> str:
    if graph.task(state):
        return "the step runs"
    if isinstance(graph.states[state], Review):
        return "they enter the inbox"
    return "nothing: it is an end" if graph.is_end(state) else "they wait"


def _timer(task: Task) -> str:
    if task.handler:
        return f"the timer {task.name!r} of {task.state!r}"
    return f"the timeout from {task.state!r} to {getattr(task.timer, 'to', '')!r}"


def _cure(need: Need) -> str:
    if need.lack is Lack.TIMER and need.task:
        return f"set {_timer(need.task)}"
    return {
        Lack.STEP: "run the step",
        Lack.FAILURE: "put them in the inbox",
        Lack.REMOVAL: "drop the jobs of a step or timer that was removed",
    }[need.lack]
