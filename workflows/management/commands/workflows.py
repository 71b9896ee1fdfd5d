"""`manage.py workflows ...`"""

from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError, InterfaceError

from workflows.exceptions import WorkflowError
from workflows.management.actions.adopt import Adopt
from workflows.management.actions.base import Action
from workflows.management.actions.bulk import Abandon, Retry
from workflows.management.actions.check import Check
from workflows.management.actions.graph import Draw
from workflows.management.actions.pause import Pause, Resume
from workflows.management.actions.prune import Prune
from workflows.management.actions.status import Status

ACTIONS: dict[str, type[Action]] = {
    "status": Status,
    "check": Check,
    "graph": Draw,
    "retry": Retry,
    "abandon": Abandon,
    "pause": Pause,
    "resume": Resume,
    "adopt": Adopt,
    "prune": Prune,
}


class Command(BaseCommand):
    help = "Looks at workflows and operates them. Each action has its own --help."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parsers = parser.add_subparsers(dest="action", required=True, title="actions")
        for name, action in ACTIONS.items():
            own = parsers.add_parser(name, help=action.__doc__, description=action.__doc__)
            action.add_arguments(own)
            # Django's own options, which people type after the action as often as before it.
            own.add_argument("-v", "--verbosity", type=int, default=SUPPRESS, help=SUPPRESS)
            for option in ("--settings", "--pythonpath"):
                own.add_argument(option, default=SUPPRESS, help=SUPPRESS)
            for flag in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
                own.add_argument(flag, action="store_true", default=SUPPRESS, help=SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            ACTIONS[options["action"]](self, options).run()
        except WorkflowError as error:
            raise CommandError(error, returncode=2) from error
        except (DatabaseError, InterfaceError) as error:
            raise CommandError(
                f"The database cannot be used: {str(error).strip()}\n"
                f"Is it up, and has `manage.py migrate` been run?"
            ) from error
        except KeyboardInterrupt:
            message = "Interrupted. What was done stays done; run it again for the rest."
            raise CommandError(message, returncode=130) from None
