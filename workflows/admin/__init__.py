"""The operator's console."""

from django.contrib.admin import ModelAdmin as WorkflowAdmin

__all__ = ["WorkflowAdmin"]
