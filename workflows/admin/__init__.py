"""The operator's console."""

from workflows.admin.model_admin import WorkflowAdmin

__all__ = ["WorkflowAdmin"]
