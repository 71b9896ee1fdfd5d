from django.http import HttpResponse
from django.urls import path

from tests.apps.variety.models import UuidCrate


def create(request, pk, outcome):
    UuidCrate.objects.create(pk=pk)
    return answer(outcome)


def sign(request, pk, outcome):
    UuidCrate.objects.get(pk=pk).sign()
    return answer(outcome)


def answer(outcome):
    if outcome == "crash":
        raise RuntimeError("after the work")
    return HttpResponse()


urlpatterns = [path(f"{view.__name__}/<uuid:pk>/<outcome>", view) for view in (create, sign)]
