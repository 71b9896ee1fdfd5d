from django.contrib import admin

from project.shop.models import Order, Product
from workflows.admin import WorkflowAdmin


@admin.register(Order)
class OrderAdmin(WorkflowAdmin):
    list_display = ["__str__", "product", "quantity", "total", "card"]
    list_select_related = ["product"]
    search_fields = ["=id", "charge_id", "tracking_number"]
    readonly_fields = ["total", "charge_id", "tracking_number", "return_note"]

    def get_readonly_fields(self, request, obj=None):
        # What was reserved must be what is put back.
        reserved = ["product", "quantity"] if obj else []
        return [*reserved, *super().get_readonly_fields(request, obj)]


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ["name", "price", "stock"]
