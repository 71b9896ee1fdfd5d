import pytest
from django.test.utils import isolate_apps


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """Models declared in a test belong to this app, in a registry of their own."""
    with isolate_apps("tests.checks") as apps:
        monkeypatch.setattr("django.db.models.base.apps", apps)
        yield apps
