import uuid

import pytest
from django.db import connection

from tests.support.cluster import current_database_url


@pytest.fixture
def new_database(tmp_path, transactional_db):
    """Makes an empty database of the kind that the tests run on, and returns its URL."""
    made = []

    def make():
        name = f"project_{uuid.uuid4().hex}"
        if connection.vendor == "sqlite":
            return f"sqlite:///{tmp_path}/{name}"
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
        made.append(name)
        return f"{current_database_url().rpartition('/')[0]}/{name}"

    yield make
    for name in made:
        with connection.cursor() as cursor:
            cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")
