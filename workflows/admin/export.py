"""Failures as CSV, in which a spreadsheet finds no formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone

from workflows.models import Failure
from workflows.operations.parts import pages

COLUMNS = (
    *("model", "record", "state", "step", "kind", "exception", "message", "fingerprint"),
    *("outcome_unknown", "attempts", "key", "opened_at"),
)
# Also after a semicolon, tab or line break, where a spreadsheet with other settings starts a cell.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[-=+@\uff0d\uff1d\uff0b\uff20]|^\s)")


def response(querysets: Sequence[QuerySet[Failure]]) -> StreamingHttpResponse:
    name = f"failures-{timezone.now():%Y%m%d-%H%M%S}.csv"
    return StreamingHttpResponse(
        _text(querysets),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _text(querysets: Sequence[QuerySet[Failure]]) -> Iterator[str]:
    # Without the byte order mark, Excel does not read UTF-8.
    yield "\ufeff" + _lines([("database", "workflow", *COLUMNS[1:])])
    for failures in querysets:
        for page in pages(failures, *COLUMNS):
            yield _lines((failures.db, *values) for _pk, *values in page)


def _lines(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
