"""Takes credentials out of error text before it is stored."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from workflows.conf import config

MASK = "********"
# A shorter value of a secret setting would blot out ordinary words and numbers.
SHORTEST_SECRET = 6

_SECRET_SETTING = re.compile(
    r"SECRET|PASSW|TOKEN|CREDENTIAL|SIGNATURE|(^|_)(PASS|KEY|KEYS|APIKEY|DSN)$", re.IGNORECASE
)
_NOT_A_SECRET = re.compile(r"_(VALIDATORS|HASHERS|CLASS|CLASSES|MODEL|URL|FIELD)$", re.IGNORECASE)
_NAMED = r"(?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key)"
_CLUES = ("passw", "secret", "token", "key")
# Each pattern keeps its first group, and is tried only on text that holds one of its clues.
_PATTERNS = [
    (clues, re.compile(pattern, re.IGNORECASE))
    for clues, pattern in (
        (("://",), r"(://[^/\s:@]{0,256}:)[^/\s]{1,1024}(?=@)"),
        (("bearer",), r"(\bbearer\s+)[\w.~+/=-]{6,}"),
        (("authorization",), r"""(authorization\W{1,6}b?\W?(?:basic|token)\s+)[^\s'",]+"""),
        (_CLUES, rf"""({_NAMED}['"]? ?[=:] ?b?(['"]))(?:\\.|(?!\2)[^\n\\])+"""),
        (_CLUES, rf"""({_NAMED}=)(?!b?['"])[^\s&'",)]+"""),
        # Headers only: in prose, a reason follows "Invalid token:".
        (_CLUES, rf"""(\bx-[\w-]{{0,30}}{_NAMED}: ?)[^\s'",]+"""),
        (("_live_", "_test_"), r"\b([sr]k_(?:live|test)_)\w{8,}"),
    )
]


def mask(text: str) -> str:
    for secret in _secrets():
        text = text.replace(secret, MASK)
    lowered = text.lower()
    for clues, pattern in _PATTERNS:
        if any(clue in lowered for clue in clues):
            text = pattern.sub(rf"\g<1>{MASK}", text)
    hook = config().MASK
    return str(import_string(hook)(text)) if hook else text


@cache
def _secrets() -> list[str]:
    # Not through `settings` itself, which warns about each deprecated name that is read.
    held = settings._wrapped
    named = {name: getattr(held, name, None) for name in dir(held) if name.isupper()}
    found = set(_secret_values(named, secret=False, depth=0))
    # Also as a URL and a `repr` spell them.
    spelled = {quote(secret, safe="", errors="replace") for secret in found}
    return sorted(found | spelled | {repr(secret)[1:-1] for secret in found}, key=len, reverse=True)


def _secret_values(value: object, *, secret: bool, depth: int) -> Iterator[str]:
    if depth > 8:
        return
    if isinstance(value, str):
        if secret and len(value) >= SHORTEST_SECRET:
            yield value
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            named = bool(_SECRET_SETTING.search(str(key))) and not _NOT_A_SECRET.search(str(key))
            yield from _secret_values(inner, secret=secret or named, depth=depth + 1)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secret_values(inner, secret=secret, depth=depth + 1)


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    _secrets.cache_clear()
