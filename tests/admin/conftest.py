import pytest
from django.test import Client

from tests.admin.stories import EVERYTHING, staff


@pytest.fixture
def sign_in(db):
    """`sign_in("ann", "view_parcel")` gives the client of a new member of staff."""

    def sign_in(name, *codenames):
        client = Client()
        client.force_login(staff(name, *codenames))
        return client

    return sign_in


@pytest.fixture
def ann(sign_in):
    """May do everything to parcels, and knows of no other workflow."""
    return sign_in("ann", *EVERYTHING)
