from django.contrib import admin

from tests.apps.console.models import Crate, Letter, Memo, Parcel, Telegram, UrgentParcel
from workflows.admin import WorkflowAdmin


@admin.register(Parcel)
class ParcelAdmin(WorkflowAdmin):
    def get_queryset(self, request):
        """A user called "south-..." works at that depot, and sees only its parcels."""
        parcels = super().get_queryset(request)
        depot, limited, _name = request.user.get_username().partition("-")
        return parcels.filter(depot=depot) if limited else parcels


admin.site.register([UrgentParcel, Crate, Letter, Memo, Telegram], WorkflowAdmin)
