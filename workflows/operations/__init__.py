"""What people and their code do to runs: written once for the model, the admin and the command.

The names here are those that `workflows.models.seam` reaches.
"""

from workflows.engine.saving import insert_row, update_row
from workflows.operations import batches, pruning  # noqa: F401 (each registers its chore)
from workflows.operations.calling import start, transition
from workflows.operations.each import apply_to_each
from workflows.operations.resolving import abandon, dismiss, retry, run_now
from workflows.operations.sending import send
from workflows.operations.tables import bulk_create, bulk_update, forget, update

__all__ = [
    "abandon",
    "apply_to_each",
    "bulk_create",
    "bulk_update",
    "dismiss",
    "forget",
    "insert_row",
    "retry",
    "run_now",
    "send",
    "start",
    "transition",
    "update",
    "update_row",
]
