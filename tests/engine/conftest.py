import pytest
from django.contrib.auth.models import Permission, User


@pytest.fixture
def user_with(db):
    def make(*codenames):
        user = User.objects.create(username=f"user{User.objects.count()}")
        user.user_permissions.set([Permission.objects.get(codename=name) for name in codenames])
        return user

    return make
