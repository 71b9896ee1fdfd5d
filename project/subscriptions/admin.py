from django.contrib import admin

from project.subscriptions.models import Renewal
from workflows.admin import WorkflowAdmin


@admin.register(Renewal)
class RenewalAdmin(WorkflowAdmin):
    list_display = ["__str__", "card", "has_access", "cause"]
    readonly_fields = ["has_access", "charge_id", "cause", "problem"]
