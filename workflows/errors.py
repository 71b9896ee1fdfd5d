"""Turns any exception into text that every database can store. Nothing here raises."""

import hashlib
import os
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path

from workflows.masking import mask

MESSAGE_LIMIT = 4_000
TRACEBACK_LIMIT = 20_000
NAME_LIMIT = 200
_PACKAGE = f"{Path(__file__).parent}{os.sep}"
_MOST_FRAMES = 60
_MOST_CHAINED = 8
# Text is masked before its last cut, so that a cut never leaves half a credential readable.
_MASKING_MARGIN = 20_000

_ADDRESS = r"[\w.+-]{1,64}@[\w.-]+"
# Such as a payment service's cus_NffrFeUfNV, which need hold no digit.
_PREFIXED_ID = r"\b[a-z]{2,8}_(?=[a-z]{0,40}[A-Z])\w{8,}"
_UUID = r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b"
_VARYING = re.compile(rf"{_ADDRESS}|{_UUID}|{_PREFIXED_ID}|\b(?=[^\W\d]*\d)\w+")
# One number, date or list of ids, whatever its sign and however many parts it has.
_PARTS = re.compile(r"-?#(?:[.,:/+ -]{1,2}#)*")
_SHAPE_LIMIT = 500


@dataclass(frozen=True)
class ErrorInfo:
    """A failure as it is stored: `ctx.error` and `record.workflow.error`."""

    message: str
    step_name: str
    exception: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        return self.message

    @property
    def fingerprint(self) -> str:
        """Equal for errors whose messages differ only in ids, addresses and numbers."""
        line = self.message[:MESSAGE_LIMIT].strip().partition("\n")[0]
        shape = _PARTS.sub("#", _VARYING.sub("#", line))[:_SHAPE_LIMIT]
        named = f"{self.exception}\n{shape}".encode(errors="replace")
        return hashlib.sha256(named).hexdigest()[:16]


def capture(error: BaseException, step_name: str) -> ErrorInfo:
    return ErrorInfo(
        message=shown(str, error).strip() or _name(error),
        step_name=step_name,
        exception=_name(error),
        traceback=storable(_safely(lambda: _traceback(error, _MOST_CHAINED)), TRACEBACK_LIMIT),
    )


def storable(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """`text` with credentials masked, at most `limit` long, and with no NUL or lone surrogate."""
    roomy = _cut(text, limit + 2 * _MASKING_MARGIN)
    return _plain(_safely(lambda: mask(roomy), "hidden, as masking it failed"), limit)


def _plain(text: str, limit: int) -> str:
    return _cut(text.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode(), limit)


def shown(show: Callable[[object], str], value: object) -> str:
    """`str` or `repr` of anything, made storable."""
    return storable(_safely(lambda: show(value)))


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    gap = "\n[... cut ...]\n"
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:]


def _safely(produce: Callable[[], str], otherwise: str = "unprintable") -> str:
    try:
        # A plain `str`, since a subclass's methods may raise too.
        return str.__str__(produce())
    except BaseException as problem:
        return f"<{otherwise}: {type(problem).__name__}>"


def _name(error: BaseException) -> str:
    kind = type(error)
    return _plain(_safely(lambda: f"{kind.__module__}.{kind.__qualname__}"), NAME_LIMIT)


def _notes(error: BaseException) -> str:
    notes = getattr(error, "__notes__", ())[:_MOST_CHAINED]
    return "".join(f"{shown(str, note)}\n" for note in notes)


def _traceback(error: BaseException, room: int) -> str:
    """Python's layout. Its own formatter parses each line's source anew, which is slow."""
    frames = tuple(
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    )
    text = f"{_frames(frames[-_MOST_FRAMES:])}{type(error).__qualname__}: {shown(str, error)}\n"
    text += _safely(lambda: _notes(error))
    if not room:
        return text
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions[:room]:
            text += f"\nIn that group:\n\n{_traceback(member, 0)}"
    if error.__cause__ is not None:
        return f"{_traceback(error.__cause__, room - 1)}\nThat error caused this one:\n\n{text}"
    if error.__context__ is not None and not error.__suppress_context__:
        return f"{_traceback(error.__context__, room - 1)}\nWhile handling that error:\n\n{text}"
    return text


@lru_cache(maxsize=256)
def _frames(frames: tuple[tuple[str, int, str], ...]) -> str:
    if not frames:
        return ""
    # The engine's way to the handler tells an operator nothing, unless there is no more.
    theirs = list(dropwhile(lambda frame: frame[0].startswith(_PACKAGE), frames)) or frames
    lines = traceback.format_list([traceback.FrameSummary(*frame) for frame in theirs])
    return "Traceback (most recent call last):\n" + "".join(lines)
