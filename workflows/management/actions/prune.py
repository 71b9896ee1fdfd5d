from argparse import ArgumentParser

from workflows.management.actions.base import Action, batch_size, many
from workflows.operations import pruning

_ROWS = {
    "history": "History entries",
    "execution": "Journal entries",
    "event": "Events",
    "failure": "Failures of deleted records",
    "job": "Jobs of deleted records",
    "permit": "Spent permits",
    "batch": "Ended bulk actions",
}


class Prune(Action):
    """Delete the history, journal and events of runs that ended long ago. Records stay."""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("workflows", nargs="*", metavar="workflow", help="default: all")
        add("--older-than", "--before", required=True, metavar="WHEN", help="an age or a date")
        add("--batch-size", type=batch_size, default=pruning.BATCH, metavar="N")
        add("--dry-run", action="store_true", help="count, and delete nothing")

    def run(self) -> None:
        options = self.options
        plan = pruning.plan(
            options.older_than, options.workflows, size=options.batch_size, dry_run=options.dry_run
        )
        for db in self.databases():
            with self.bar(None) as bar:
                tally = plan.run(db, bar)
            self.say(
                f"{'Would prune' if plan.dry_run else 'Pruned'} {many(tally['runs'], 'run')} that "
                f"ended before {plan.cutoff:%Y-%m-%d %H:%M%z}, and the leftovers of "
                f"{many(tally['deleted records'], 'deleted record')}, on {db!r}."
            )
            if rows := [(name, f"{tally[key]:,}") for key, name in _ROWS.items() if tally[key]]:
                self.table(("Table", "Rows"), rows, "<>")
