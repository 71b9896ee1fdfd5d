from argparse import ArgumentParser
from collections.abc import Iterator

from workflows.definition.graph import Graph
from workflows.management.actions.base import Action
from workflows.operations import pauses, spelling


class _OnSteps(Action):
    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("workflow")
        parser.add_argument("steps", nargs="*", metavar="step", help="default: all its steps")

    def targets(self) -> Iterator[tuple[Graph, str, str, str]]:
        """Each step on each database, with what to call it."""
        graph = spelling.workflow(self.options.workflow)
        named = [spelling.step(graph, name) for name in self.options.steps]
        databases = self.databases(graph)
        for step in named or filter(graph.task, graph.states):
            for db in databases:
                where = f" on {db!r}" * (len(databases) > 1)
                yield graph, step, db, f"{graph.model._meta.label}.{step}{where}"


class Pause(_OnSteps):
    """Keep workers from starting a step. Its work waits, and uses no attempts."""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--reason", default="", help="shown in the admin and by status")

    def run(self) -> None:
        for graph, step, db, name in self.targets():
            changed = pauses.pause(graph, step, db, reason=self.options.reason)
            self.say(f"Paused {name}." if changed else f"{name} was paused already.")


class Resume(_OnSteps):
    """Let a paused step run again."""

    def run(self) -> None:
        for graph, step, db, name in self.targets():
            changed = pauses.resume(graph, step, db)
            self.say(f"Resumed {name}." if changed else f"{name} was not paused.")
