"""The two libraries that the engine stands on."""

from collections.abc import Iterator, Mapping
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage
from django.db import connections

from workflows.checks.reporting import problem, suggest
from workflows.checks.settings import BROKER, imported

_EXAMPLE = (
    f"Q_CLUSTER = {{'orm': 'default', 'broker_class': {BROKER!r}, 'timeout': 60, 'retry': 120}}"
)


def check_cluster() -> Iterator[CheckMessage]:
    if not apps.is_installed("django_q"):
        message = "'django_q' is not installed, so there is no qcluster command to run workflows."
        hint = "Add 'django_q' to INSTALLED_APPS, and run: manage.py migrate"
        yield problem("E707", "INSTALLED_APPS", message, hint)
        return
    main = getattr(settings, "Q_CLUSTER", None)
    if not main or not isinstance(main, Mapping):
        message = "The setting is missing, so no cluster would run workflows."
        yield problem("E708", "Q_CLUSTER", message, f"Write {_EXAMPLE}.")
        return
    alternatives = main.get("ALT_CLUSTERS") or {}
    clusters = [main, *({**main, **overrides} for overrides in alternatives.values())]
    running = [cluster for cluster in clusters if _is_ours(cluster.get("broker_class"))]
    if not running:
        message = "No cluster has the broker that runs workflows, so records would never move."
        yield problem("E708", "Q_CLUSTER", message, _broker_hint(main.get("broker_class")))
    yield from {found.msg: found for one in running for found in _options(one)}.values()


def _is_ours(path: object) -> bool:
    if path == BROKER:
        return True
    bases = getattr(imported(path), "__mro__", ())
    return any(f"{base.__module__}.{base.__name__}" == BROKER for base in bases)


def _broker_hint(present: object) -> str:
    hint = f"Set Q_CLUSTER['broker_class'] = {BROKER!r}."
    if imported(present):
        return f"{hint} To keep your own broker under it, set WORKFLOWS['BROKER'] = {present!r}."
    return hint


def _options(cluster: Mapping[str, Any]) -> Iterator[CheckMessage]:
    if cluster.get("sync"):
        yield problem(
            "W709",
            "Q_CLUSTER",
            "'sync' runs django-q2's tasks at once, but not workflows, which still wait for a "
            "cluster.",
            "Run manage.py qcluster. In tests, call workflows.testing.drain().",
        )
    alias = cluster.get("orm")
    if alias and alias not in connections:
        hint = suggest(alias, connections, "Write 'orm': 'default'.")
        yield problem("E710", "Q_CLUSTER", f"'orm': {alias!r} is not in DATABASES.", hint)
    own = getattr(settings, "WORKFLOWS", None)
    chosen = any(cluster.get(name) for name in ("orm", "iron_mq", "mongo")) or "sqs" in cluster
    if not (chosen or (isinstance(own, Mapping) and own.get("BROKER")) or find_spec("redis")):
        message = "With no 'orm' key django-q2 uses Redis, whose client is not installed."
        yield problem("E710", "Q_CLUSTER", message, "Add 'orm': 'default', or: pip install redis")


def check_django_fsm() -> Iterator[CheckMessage]:
    if any(distributions(name="django-fsm")):
        yield problem(
            "E711",
            "django_fsm",
            "django-fsm is installed beside django-fsm-2, and they overwrite each other's files.",
            "Run: pip uninstall django-fsm django-fsm-2 && pip install django-fsm-2",
        )
