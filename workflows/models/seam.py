"""The one way from a model's methods up to the layers that carry them out."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def operations() -> Any:
    return import_module("workflows.operations")
