from django.contrib import admin

from project.standins.models import Call, LedgerEntry


class ReadOnlyAdmin(admin.ModelAdmin):
    list_filter = ["operation"]
    search_fields = ["subject", "key"]

    def has_add_permission(self, request):
        return False

    def has_change_permission(self, request, obj=None):
        return False


@admin.register(Call)
class CallAdmin(ReadOnlyAdmin):
    list_display = ["received_at", "operation", "subject", "key"]


@admin.register(LedgerEntry)
class LedgerEntryAdmin(ReadOnlyAdmin):
    list_display = ["reference", "operation", "subject", "amount", "key", "made_at"]
