"""The abstract `Workflow`, and the engine's tables. They live in each record's own database."""

from workflows.models.batches import Batch, BatchPart
from workflows.models.events import Event
from workflows.models.failures import Failure
from workflows.models.history import History, Trigger
from workflows.models.jobs import Job, Pause, Permit, Worker
from workflows.models.journal import Execution
from workflows.models.queryset import Status, WorkflowManager, WorkflowQuerySet
from workflows.models.workflow import Workflow

__all__ = [
    "Batch",
    "BatchPart",
    "Event",
    "Execution",
    "Failure",
    "History",
    "Job",
    "Pause",
    "Permit",
    "Status",
    "Trigger",
    "Worker",
    "Workflow",
    "WorkflowManager",
    "WorkflowQuerySet",
]
