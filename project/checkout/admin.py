from django.contrib import admin

from project.checkout.models import Payment
from project.checkout.webhook import receive
from project.standins import gateway
from workflows.admin import WorkflowAdmin


@admin.register(Payment)
class PaymentAdmin(WorkflowAdmin):
    list_display = ["__str__", "amount", "card"]
    readonly_fields = ["charge_id", "charge_status", "receipt"]
    actions = ["deliver_webhook"]

    @admin.action(description="Have the gateway send its confirmation", permissions=["change"])
    def deliver_webhook(self, request, queryset):
        for payment in queryset:
            self.message_user(request, f"{payment}: {receive(gateway.confirmation(payment.pk))}")
