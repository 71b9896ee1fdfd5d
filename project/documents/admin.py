from django.contrib import admin

from project.documents.models import Document
from workflows.admin import WorkflowAdmin


@admin.register(Document)
class DocumentAdmin(WorkflowAdmin):
    list_display = ["title", "reviewer", "due_at"]
    readonly_fields = ["comment"]
    search_fields = ["title"]
