"""SVG. Colours are presentation attributes, which any rule on the `wf-` classes overrides."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element, SubElement, tostring

from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from workflows.definition.graph import Graph
from workflows.diagrams.layout import Cell, lay_out
from workflows.diagrams.sketch import COLOURS, Arrow, Box, Move, Sketch, printable, sketch

INK, FAINT, TAKEN = "#222222", "#555555", "#0b62c4"
NAME_SIZE, NOTE_SIZE, LINE = 13, 11, 14
_DASHES = {"timer": "2 3", "error": "6 3"}
_CORNERS = {"wait": 10, "end": 20, "unsuccessful": 20}
# The dot before the initial state. No state has an empty name.
_START = ""

Ports = Mapping[tuple[Move, int], float]


def svg(
    graph: Graph,
    *,
    path: Iterable[Move] = (),
    current: str | None = None,
    counts: Mapping[str, int] | None = None,
    links: Mapping[str, str] | None = None,
) -> SafeString:
    """An `<svg>` element, fit for a page or a file of its own.

    `path` holds the (from, to) pairs that a record took, declared or not. `counts` and `links`
    give a state a number and an address. A state that the graph no longer has is drawn too.
    """
    taken = list(dict.fromkeys(path))
    badges = {name: f"{count:,}" for name, count in (counts or {}).items() if name and count}
    # An entry that left the record where it was is no move.
    moves = [move for move in taken if all(move) and move[0] != move[1]]
    drawn = sketch(graph, moves, [*badges, *filter(None, [current])])
    arrows = {(_START, drawn.initial): Arrow("automatic"), **drawn.arrows}
    boxes = {_START: Cell(5, 5, 10)}
    boxes |= {name: _box_cell(box, badges.get(name, "")) for name, box in drawn.boxes.items()}
    labels = {move: _label_cell(arrow) for move, arrow in arrows.items()}
    layout = lay_out(boxes, labels)

    root = _canvas(drawn, layout.width, layout.height, current, badges, linked=bool(links))
    start = boxes[_START]
    _add(root, "circle", "wf-start", cx=start.x, cy=start.y, r=5, fill=FAINT)
    ports = _ports(layout.routes)
    for move, arrow in arrows.items():
        took = move in moves or (move in taken and not move[0])
        _draw_arrow(root, move, arrow, layout.routes[move], ports, labels[move], took)
    visited = {name for move in taken for name in move}
    for name, box in drawn.boxes.items():
        parent = _add(root, "a", href=links[name]) if links and name in links else root
        marks = ["wf-visited"] * (name in visited) + ["wf-current"] * (name == current)
        _draw_box(parent, box, boxes[name], marks, badges.get(name, ""))
    return SafeString(tostring(root, encoding="unicode"))


def _add(parent: Element, tag: str, classes: str = "", text: str = "", **given: object) -> Element:
    attributes = {
        name.replace("_", "-"): f"{value:g}" if isinstance(value, float) else printable(str(value))
        for name, value in {"class": classes, **given}.items()
        if value != ""
    }
    element = SubElement(parent, tag, attributes)
    element.text = printable(text)
    return element


def _canvas(
    drawn: Sketch,
    width: float,
    height: float,
    current: str | None,
    badges: Mapping[str, str],
    *,
    linked: bool,
) -> Element:
    title = _("States of {model}").format(model=drawn.title)
    root = _add(
        Element(""),
        "svg",
        "wf-diagram",
        xmlns="http://www.w3.org/2000/svg",
        width=round(width),
        height=round(height),
        viewBox=f"0 0 {round(width)} {round(height)}",
        # Screen readers do not look inside an image, so would miss its links.
        role="group" if linked else "img",
        aria_label=title,
        font_family="system-ui, sans-serif",
        font_size=NOTE_SIZE,
    )
    _add(root, "title", text=title)
    _add(root, "desc", text=" ".join(_sentences(drawn, current, badges)))
    _add(root, "rect", "wf-background", width="100%", height="100%", fill="#ffffff")
    return root


def _sentences(drawn: Sketch, current: str | None, badges: Mapping[str, str]) -> Iterator[str]:
    yield _("It starts in {state}.").format(state=drawn.initial)
    if current:
        yield _("The record is in {state}.").format(state=current)
    for name, box in drawn.boxes.items():
        count = [_("records: {count}").format(count=badges[name])] if name in badges else []
        ways = [
            " ".join([_("to {state}").format(state=target), *map("({})".format, arrow.labels)])
            for (source, target), arrow in drawn.arrows.items()
            if source == name
        ]
        yield f"{name}: {'; '.join([*box.lines, *count, *ways])}."


def _width(text: str, size: float) -> float:
    """No font can be measured here, so this errs towards the widest in common use."""
    return round(size * sum(map(_letter_width, text)))


def _letter_width(letter: str) -> float:
    if letter in "mwMW@%" or east_asian_width(letter) in "WF":
        return 1.0
    if letter in "fijlrt.,:;'!|()[] ":
        return 0.38
    return 0.62 if letter.isascii() and (letter.islower() or letter in "_0123456789") else 0.82


def _wrapped(lines: Iterable[str]) -> list[str]:
    return [
        part for line in lines for part in textwrap.wrap(line, 30, max_lines=3, placeholder="…")
    ]


def _badge_width(badge: str) -> float:
    return _width(badge, NOTE_SIZE) + 12 if badge else 0


def _box_cell(box: Box, badge: str) -> Cell:
    lines = _wrapped(box.lines)
    heading = _width(box.name, NAME_SIZE * 1.13) + (_badge_width(badge) + 6 if badge else 0)
    half = max(heading, 50, *(_width(line, NOTE_SIZE) for line in lines)) // 2 + 16
    return Cell(half, half, 30 + LINE * len(lines))


def _label_cell(arrow: Arrow) -> Cell:
    lines = _wrapped(arrow.labels)
    width = max((_width(line, NOTE_SIZE) + 8 for line in lines), default=0)
    return Cell(0, width, LINE * len(lines))


def _draw_box(parent: Element, box: Box, cell: Cell, marks: list[str], badge: str) -> None:
    fill, stroke = COLOURS[box.kind]
    group = _add(parent, "g", " ".join(["wf-state", f"wf-{box.kind}", *marks]), data_state=box.name)
    left, top, width = cell.x - cell.left, cell.y - cell.height / 2, cell.left + cell.right
    corner = _CORNERS.get(box.kind, 3)

    def outline(classes: str, outset: int, **paint: object) -> None:
        size = {"width": width + 2 * outset, "height": cell.height + 2 * outset}
        _add(group, "rect", classes, "", x=left - outset, y=top - outset, **size, **paint)

    if "wf-current" in marks:
        outline("wf-halo", 4, rx=corner + 4, fill="none", stroke=TAKEN, stroke_width=3)
    dashes = "4 3" if box.kind == "unknown" else ""
    weight = 2 if marks else 1
    outline(
        "wf-box",
        0,
        rx=corner,
        fill=fill,
        stroke=stroke,
        stroke_width=weight,
        stroke_dasharray=dashes,
    )
    centred = {"text_anchor": "middle"}
    pill = _badge_width(badge)
    _add(
        group,
        "text",
        "wf-name",
        box.name,
        x=cell.x - pill / 2,
        y=top + 19,
        fill=INK,
        font_size=NAME_SIZE,
        font_weight=600,
        **centred,
    )
    if badge:
        x = left + width - pill - 11
        _add(group, "rect", "wf-badge", x=x, y=top + 6, width=pill, height=17, rx=8, fill=INK)
        _add(group, "text", "wf-count", badge, x=x + pill / 2, y=top + 18.5, fill="#fff", **centred)
    for number, line in enumerate(_wrapped(box.lines)):
        y = top + 35 + LINE * number
        _add(group, "text", "wf-note", line, x=cell.x, y=y, fill=FAINT, **centred)


def _ports(routes: Mapping[Move, Sequence[Cell]]) -> Ports:
    """Where each end of an arrow, 0 or -1, meets its box: spread out, in the order of arrival."""
    sides = defaultdict(list)
    for move, route in routes.items():
        for end, beside in ((0, route[1]), (-1, route[-2])):
            sides[route[end], beside.y > route[end].y].append((beside.x, move, end))
    ports = {}
    for (box, _below), ends in sides.items():
        pitch = min(22, max(box.left + box.right - 24, 0) / len(ends))
        for place, (_x, move, end) in enumerate(sorted(ends)):
            ports[move, end] = round(box.x + (place - (len(ends) - 1) / 2) * pitch, 1)
    return ports


def _draw_arrow(
    root: Element,
    move: Move,
    arrow: Arrow,
    route: Sequence[Cell],
    ports: Ports,
    label: Cell,
    taken: bool,
) -> None:
    # Straight through each row, where the cell keeps the way clear, and curved between rows.
    xs = [ports[move, 0], *(cell.x for cell in route[1:-1]), ports[move, -1]]
    first, last = route[0], route[-1]
    leaving = 1 if route[1].y > first.y else -1
    arriving = 1 if last.y > route[-2].y else -1
    line = [f"M{xs[0]:g} {first.y + leaving * first.height / 2:g}"]
    for (one, x1), (other, x2) in pairwise(zip(route, xs, strict=True)):
        y1, y2 = (one.bottom, other.top) if other.y > one.y else (one.top, other.bottom)
        y2 -= arriving * 8 if other is last else 0
        middle = (y1 + y2) / 2
        line.append(f"V{y1:g}C{x1:g} {middle:g} {x2:g} {middle:g} {x2:g} {y2:g}")
    tip = last.y - arriving * last.height / 2
    line.append(f"V{tip - arriving * 8:g}")

    classes = f"wf-edge wf-{arrow.kind}{' wf-taken' * taken}"
    group = _add(root, "g", classes, data_from=move[0], data_to=move[1])
    colour = TAKEN if taken else COLOURS["review"][1] if arrow.kind == "error" else FAINT
    _add(
        group,
        "path",
        "wf-line",
        d="".join(line),
        fill="none",
        stroke=colour,
        stroke_width=2.5 if taken else 1.2,
        stroke_dasharray=_DASHES.get(arrow.kind, ""),
    )
    _add(group, "path", "wf-head", d=f"M{xs[-1]:g} {tip:g}l-4.5 {-9 * arriving}h9z", fill=colour)
    slant = "italic" if arrow.kind == "manual" else ""
    for number, text in enumerate(_wrapped(arrow.labels)):
        y = label.y - label.height / 2 + 11 + LINE * number
        _add(group, "text", "wf-label", text, x=label.x + 6, y=y, fill=colour, font_style=slant)
