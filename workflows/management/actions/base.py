"""What the actions share: their common options, and ways to talk to the terminal."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from django.core.management.base import BaseCommand
from django.db import reset_queries, router
from tqdm import tqdm

from workflows.definition import registry
from workflows.definition.graph import Graph
from workflows.engine import census
from workflows.exceptions import WorkflowError
from workflows.operations import spelling


class Action:
    def __init__(self, command: BaseCommand, options: dict[str, Any]) -> None:
        self.command = command
        self.options = SimpleNamespace(**options)
        # A script's unset variable must not turn a filter into no filter.
        for name, value in options.items():
            if isinstance(value, str) and not value.strip() and name != "reason":
                what = (
                    "The workflow's name" if name == "workflow" else f"--{name.replace('_', '-')}"
                )
                raise WorkflowError(f"{what} is empty. Give it a value, or leave it out.")

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        parser.add_argument("--database", help="only this database (default: all with workflows)")

    def run(self) -> None:
        raise NotImplementedError

    def databases(self, graph: Graph | None = None) -> list[str]:
        watched = registry.databases()
        if self.options.database:
            return [spelling.one_of(self.options.database, watched, "a database with workflows")]
        return [db for db in watched if graph is None or graph in census.graphs_on(db)]

    def home_of(self, graph: Graph) -> str:
        """For actions that work on one database only."""
        return self.databases()[0] if self.options.database else router.db_for_write(graph.model)

    def say(self, text: str = "") -> None:
        if self.options.verbosity:
            self.command.stdout.write(printable(text))

    def dump(self, value: Any) -> None:
        self.command.stdout.write(json.dumps(value, indent=2))

    def table(self, head: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
        """`align` has a < or a > for each column."""
        lines = [head, *([printable(str(cell)) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            cells = zip(line, align, widths, strict=True)
            self.say("  " + "  ".join(f"{text:{to}{width}}" for text, to, width in cells).rstrip())

    def bar(self, total: int | None) -> "Bar":
        hidden = None if self.options.verbosity else True
        return Bar(
            tqdm(total=total, unit=" records", file=self.command.stderr._out, disable=hidden)
        )

    def confirmed(self, question: str) -> bool:
        if self.options.dry_run:
            self.say("This was a dry run: nothing has changed.")
            return False
        if self.options.yes:
            return True
        if not sys.stdin.isatty():
            raise WorkflowError("Nothing has changed, as there is no terminal to ask. Add --yes.")
        try:
            if input(f"{question} [y/N] ").strip().lower() in ("y", "yes"):
                return True
        except EOFError:
            pass
        self.say("Nothing has changed.")
        return False


class Bar:
    """A progress bar, on a terminal only."""

    def __init__(self, meter: "tqdm[Any]") -> None:
        self._meter = meter

    def __enter__(self) -> "Bar":
        return self

    def __exit__(self, *error: object) -> None:
        self._meter.close()

    def __call__(self, count: int) -> None:
        self._meter.update(count)
        # Under DEBUG, Django keeps its last 9,000 queries, and a batch's are long.
        reset_queries()


def add_confirmation(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what it would do, and stop")
    parser.add_argument(
        "--yes", "-y", "--noinput", "--no-input", action="store_true", help="do not ask first"
    )


def batch_size(text: str) -> int:
    size = int(text)
    if not 1 <= size <= 10_000:
        raise ArgumentTypeError("a batch has 1 to 10000 records")
    return size


def printable(text: str) -> str:
    """Errors and reasons are other people's text, which must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def age(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{seconds:.0f} s"
