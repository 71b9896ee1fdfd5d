"""Places boxes and labels in rows, top to bottom, and leads each arrow between them.

fast-sugiyama chooses the rows and the order within each. It takes every vertex for a point, so
the cells are then spaced by their real widths.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

from fast_sugiyama import from_edges

from workflows.diagrams.sketch import Move

COLUMN_GAP = 22
ROW_GAP = 20
MARGIN = 14


@dataclass(eq=False)
class Cell:
    """Room in a row. Arrows aim at `x`, which has `left` and `right` of the width beside it."""

    left: float = 0
    right: float = 0
    height: float = 0
    x: float = 0
    # The top and the bottom of its row, in which it is centred.
    top: float = 0
    bottom: float = 0
    above: list["Cell"] = field(default_factory=list)
    below: list["Cell"] = field(default_factory=list)

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    # For each move, the cells from its source's box by way of its label to its target's box.
    routes: dict[Move, list[Cell]]


def lay_out(boxes: Mapping[str, Cell], labels: Mapping[Move, Cell]) -> Layout:
    """Fills in the position of every cell. The first box goes on top."""
    backwards = _closing_cycles(boxes, labels)
    links = []
    for move, label in labels.items():
        upper, lower = reversed(move) if move in backwards else move
        links.append((boxes[upper], label))
        if upper != lower:
            links.append((label, boxes[lower]))
    rows = _rows([*boxes.values(), *labels.values()], links)
    width, height = _spread(rows), _stack(rows)
    routes = {}
    for move, label in labels.items():
        ends = [boxes[name] for name in move]
        up = _follow(label, "above", ends)
        down = up if move[0] == move[1] else _follow(label, "below", ends)
        route = [*reversed(up), label, *down]
        routes[move] = route[::-1] if move in backwards else route
    return Layout(width, height, routes)


def _closing_cycles(names: Iterable[str], moves: Iterable[Move]) -> set[Move]:
    """The moves that lead back to a state on the way there. They are drawn upwards."""
    targets = defaultdict(list)
    for source, target in moves:
        targets[source].append(target)
    seen, closing = set(), set()
    for root in names:
        way = {} if root in seen else {root: iter(targets[root])}
        while way:
            name = next(reversed(way))
            seen.add(name)
            ahead = next(way[name], None)
            if ahead is None:
                del way[name]
            elif ahead in way:
                closing.add((name, ahead))
            elif ahead not in seen:
                way[ahead] = iter(targets[ahead])
    return closing


def _rows(cells: list[Cell], links: list[tuple[Cell, Cell]]) -> list[list[Cell]]:
    """Also gives an arrow an empty cell in each row that it passes."""
    linked = {cell for link in links for cell in link}
    numbers = {cell: number for number, cell in enumerate(filter(linked.__contains__, cells))}
    rows: dict[int, list[Cell]] = defaultdict(list)
    edges = [(numbers[upper], numbers[lower]) for upper, lower in links]
    for positions, _width, _height, steps in from_edges(edges, dummy_vertices=True):
        known: dict[object, Cell] = defaultdict(Cell, {n: cell for cell, n in numbers.items()})
        levels = sorted({y for _number, (_x, y) in positions}, reverse=True)
        for number, (_x, y) in sorted(positions, key=lambda position: position[1]):
            rows[levels.index(y)].append(known[number])
        for upper, lower in steps or ():
            known[upper].below.append(known[lower])
            known[lower].above.append(known[upper])
    alone = [cell for cell in cells if cell not in linked]
    return [rows[level] for level in sorted(rows)] + ([alone] if alone else [])


def _follow(cell: Cell, direction: str, ends: list[Cell]) -> list[Cell]:
    way = []
    while cell not in ends:
        (cell,) = getattr(cell, direction)
        way.append(cell)
    return way


def _spread(rows: list[list[Cell]]) -> float:
    for _sweep in range(40):
        for row in (*rows, *reversed(rows)):
            _settle(row)
    for row in rows:
        _straighten(row)
    cells = [cell for row in rows for cell in row]
    shift = MARGIN - min(cell.x - cell.left for cell in cells)
    for cell in cells:
        cell.x = round(cell.x + shift)
    return max(cell.x + cell.right for cell in cells) + MARGIN


def _settle(row: list[Cell]) -> None:
    """Moves each cell as near to its neighbours in other rows as the cells beside it allow."""
    gaps = (one.right + COLUMN_GAP + other.left for one, other in pairwise(row))
    offsets = list(accumulate(gaps, initial=0.0))
    # Cells that would collide move as one block, to the mean of their wishes.
    blocks: list[list[float]] = []
    for cell, offset in zip(row, offsets, strict=True):
        sides = [fmean(other.x for other in side) for side in (cell.above, cell.below) if side]
        blocks.append([fmean(sides or [0]) - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    places = (place for block in blocks for place in [fmean(block)] * len(block))
    for cell, offset, place in zip(row, offsets, places, strict=True):
        cell.x = place + offset


def _straighten(row: list[Cell]) -> None:
    """Keeps an arrow on the line that it had in the row above, where there is room."""
    for place in (*range(len(row)), *reversed(range(len(row)))):
        cell = row[place]
        if cell.left or not cell.above or cell.above[0].left:
            continue  # Only boxes have width on their left.
        x = cell.above[0].x
        clear_left = all(one.x + one.right + COLUMN_GAP / 2 <= x for one in row[:place])
        edge = x + cell.right + COLUMN_GAP / 2
        if clear_left and all(edge <= one.x - one.left for one in row[place + 1 :]):
            cell.x = x


def _stack(rows: list[list[Cell]]) -> float:
    top = bottom = float(MARGIN)
    for row in rows:
        bottom = top + max(cell.height for cell in row)
        for cell in row:
            cell.top, cell.bottom = top, bottom
        # Arrows that go far sideways need more height to be told apart.
        reach = max((abs(cell.x - other.x) for cell in row for other in cell.below), default=0)
        top = bottom + ROW_GAP + min(round(reach / 8), 40)
    return bottom + MARGIN
