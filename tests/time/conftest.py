import pytest

from tests.apps.core import script


@pytest.fixture(autouse=True)
def _fresh_script():
    script.reset()
