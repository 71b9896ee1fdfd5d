"""`pytest --postgres`, and skips for missing programs.

This is a plugin and not part of conftest.py because pytest-django reads the settings, and so
DATABASE_URL, before any conftest.py is loaded.
"""

import contextlib
import os

import pytest

from tests.support.binaries import MissingBinary, in_ci
from tests.support.servers import Postgres

NO_POSTGRES = pytest.StashKey[MissingBinary]()


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="run on a throwaway PostgreSQL")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    # xdist's workers inherit the URL, and pytest-django gives each a database of its own.
    if not early_config.known_args_namespace.postgres or "PYTEST_XDIST_WORKER" in os.environ:
        return
    stack = contextlib.ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        server = stack.enter_context(Postgres())
    except MissingBinary as missing:
        early_config.stash[NO_POSTGRES] = missing
    else:
        os.environ["DATABASE_URL"] = server.create_database("workflows")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if (missing := config.stash.get(NO_POSTGRES, None)) is None:
        return None
    if in_ci():
        raise pytest.UsageError(f"CI must test on PostgreSQL, but {missing}.")
    print(f"SKIPPED every test on PostgreSQL: {missing}.")
    return pytest.ExitCode.OK


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with _skipping_if_missing():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skipping_if_missing():
        return (yield)


@contextlib.contextmanager
def _skipping_if_missing():
    try:
        yield
    except MissingBinary as missing:
        if in_ci():
            raise
        pytest.skip(str(missing))
