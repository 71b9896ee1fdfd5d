import contextlib

import hypothesis
import pytest
from django.db import connection

from tests.apps.core import script
from tests.support.cluster import Cluster

CLUSTERS = pytest.StashKey[list[Cluster]]()
VENDORS = {"postgres": "postgresql", "sqlite": "sqlite"}

hypothesis.settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
# For a longer search: pytest --hypothesis-profile=thorough --timeout=0
hypothesis.settings.register_profile(
    "thorough", hypothesis.settings.get_profile("quick"), max_examples=1000
)
hypothesis.settings.load_profile("quick")


def pytest_report_header():
    return f"database: {connection.display_name}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in getattr(item, "fixturenames", ()):
            item.add_marker("cluster")
        for marker, vendor in VENDORS.items():
            if item.get_closest_marker(marker) and connection.vendor != vendor:
                item.add_marker(pytest.mark.skip(reason=f"belongs to the run on {marker}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for number, started in enumerate(item.stash.get(CLUSTERS, []), 1):
            report.sections.append((f"Log of cluster {number}", started.log[-20_000:]))
    return report


@pytest.fixture(autouse=True)
def _fresh_script():
    script.reset()


@pytest.fixture
def cluster(request, transactional_db):
    """Start a real qcluster on the test's database: `cluster(workflows={"LEASE": 2})`.

    It takes the arguments of `Cluster`, and `wait=False`. All are killed when the test ends.
    """
    clusters = request.node.stash.setdefault(CLUSTERS, [])
    with contextlib.ExitStack() as stack:

        def start(*args, wait=True, **kwargs):
            new = Cluster(*args, **kwargs)
            stack.callback(new.close)
            clusters.append(new)
            return new.start(wait)

        yield start
