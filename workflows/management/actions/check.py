from argparse import ArgumentParser
from dataclasses import asdict

from django.core.management.base import CommandError

from workflows import migrating
from workflows.management.actions.base import Action, many
from workflows.operations import auditing


class Check(Action):
    """Compare the code with the stored records. Exit with 1 if some could never finish."""

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")

    def run(self) -> None:
        databases = self.databases()
        found = [
            (db, finding)
            for db in databases
            for finding in auditing.audit(db, migrating.pending_on(db))
        ]
        if self.options.json:
            self.dump([{"database": db, **asdict(finding)} for db, finding in found])
        elif not found:
            self.say("The stored records match the code.")
        else:
            for db, finding in found:
                self._show(finding, f" on {db!r}" * (len(databases) > 1))
        if stranded := sum(finding.stranded for _db, finding in found):
            raise CommandError(f"Records are stranded: {many(stranded, 'problem')}.")

    def _show(self, finding: auditing.Finding, where: str) -> None:
        level = "Error" if finding.stranded else "Note"
        state = f" {finding.state!r}" if finding.state else ""
        records = many(finding.count, "record")
        self.say(f"{level}: {finding.workflow}{state}{where}: {records} {finding.problem}.")
        self.say(f"  {finding.cure}")
