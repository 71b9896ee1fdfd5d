"""Ways to get records into trouble, and people to deal with them."""

from django.contrib.admin.utils import quote
from django.contrib.auth.models import Permission, User
from django.urls import reverse

from tests.apps.console.models import Parcel
from workflows.testing import drain

INBOX = "/admin/workflows/failure/"
PARCELS = "/admin/console/parcel/"
EVERYTHING = [f"{verb}_parcel" for verb in ("view", "change", "retry", "abandon", "release")]


def staff(name, *codenames):
    user = User.objects.create_user(name, password="secret", is_staff=True)
    permissions = Permission.objects.filter(content_type__app_label="console")
    user.user_permissions.set([permissions.get(codename=codename) for codename in codenames])
    return user


def parcel(model=Parcel, **fields):
    record = model.objects.create(**fields)
    drain()
    return model.objects.get(pk=record.pk)


def misaddressed(count, **fields):
    records = Parcel.objects.bulk_create(Parcel(postcode=f"{n}", **fields) for n in range(count))
    drain()
    return records


def states(model=Parcel):
    return sorted(model.objects.values_list("state", flat=True))


def page_of(record):
    name = f"admin:{record._meta.app_label}_{record._meta.model_name}_change"
    return reverse(name, args=[quote(str(record.pk))])
