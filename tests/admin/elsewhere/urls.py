from django.contrib import admin
from django.urls import path

from tests.apps.console.models import Parcel, UrgentParcel
from workflows.admin import WorkflowAdmin


class SouthAdmin(WorkflowAdmin):
    def get_queryset(self, request):
        return super().get_queryset(request).using("south")


admin.site.register(Parcel, WorkflowAdmin)
admin.site.register(UrgentParcel, SouthAdmin)
urlpatterns = [path("admin/", admin.site.urls)]
