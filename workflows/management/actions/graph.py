from argparse import ArgumentParser
from pathlib import Path

from workflows import diagrams
from workflows.definition import registry
from workflows.definition.graph import Graph
from workflows.exceptions import WorkflowError
from workflows.management.actions.base import Action
from workflows.operations import spelling

_SUFFIXES = {".mmd": "mermaid", ".mermaid": "mermaid", ".dot": "dot", ".gv": "dot", ".svg": "svg"}


class Draw(Action):
    """Draw a workflow as Mermaid, DOT or SVG."""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("workflow", nargs="?", help="may be left out if there is only one")
        add("--format", "-f", help="mermaid (the default), dot or svg")
        add("--output", "-o", type=Path, metavar="FILE", help="its suffix gives the format")

    def run(self) -> None:
        output, text = self.options.output, str(diagrams.FORMATS[self._format()](self._graph()))
        if output is None:
            self.command.stdout.write(text)
            return
        try:
            output.write_text(text, encoding="utf-8")
        except OSError as error:
            raise WorkflowError(f"{output} cannot be written: {error.strerror}.") from None

    def _graph(self) -> Graph:
        if self.options.workflow:
            return spelling.workflow(self.options.workflow)
        graphs = list(registry.graphs().values())
        if len(graphs) != 1:
            names = ", ".join(graph.model._meta.label for graph in graphs) or "none is installed"
            raise WorkflowError(f"Name the workflow to draw: {names}.")
        return graphs[0]

    def _format(self) -> str:
        output = self.options.output
        if self.options.format:
            return spelling.one_of(self.options.format, diagrams.FORMATS, "a format")
        if output and output.suffix.lower() not in _SUFFIXES:
            known = ", ".join(_SUFFIXES)
            raise WorkflowError(f"{output} ends in none of {known}. Rename it, or give --format.")
        return _SUFFIXES[output.suffix.lower()] if output else "mermaid"
