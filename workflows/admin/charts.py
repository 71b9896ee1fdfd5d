"""The geometry of a bar chart. As text, which no locale's number format can touch."""

from collections.abc import Sequence
from typing import NamedTuple


class Bar(NamedTuple):
    x: str
    y: str
    height: str
    empty: bool
    title: str


def bars(
    values: Sequence[float], *, step: int, height: int, titles: Sequence[str] = ()
) -> list[Bar]:
    """The tallest fills `height`, and the smallest that is not zero can still be seen."""
    peak = max(values, default=0)
    tall = [max(2, round(height * value / peak)) if value else 1 for value in values]
    return [
        Bar(
            str(n * step),
            str(height - tall[n]),
            str(tall[n]),
            not value,
            titles[n] if titles else "",
        )
        for n, value in enumerate(values)
    ]
