"""The `WORKFLOWS` setting."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver


@dataclass(frozen=True)
class Config:
    LEASE: float = 15
    TIME_LIMIT: float = 600
    MAX_CRASHES: int = 5
    CONNECTOR_THREADS: int = 16
    # Aliases that hold records besides those that the routers choose for writing.
    DATABASES: tuple[str, ...] = ()
    # Dotted path of a function from text to text that masks more in stored errors.
    MASK: str | None = None
    # Dotted path of the project's own django-q2 broker class, for ours to extend.
    BROKER: str | None = None


NAMES = tuple(field.name for field in fields(Config))


@cache
def config() -> Config:
    """The settings in force. Unknown keys are left to the system check, which names them."""
    given = getattr(settings, "WORKFLOWS", {})
    return Config(**{name: _plain(given[name]) for name in NAMES if name in given})


def _plain(value: Any) -> Any:
    return value.total_seconds() if hasattr(value, "total_seconds") else value


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    config.cache_clear()
