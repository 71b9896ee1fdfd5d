"""What a diagram shows, whatever its format."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from workflows.definition.declarations import End, Review, State, Step
from workflows.definition.graph import ABANDONED, FAILED, Graph, Via
from workflows.diagrams import wording

Move = tuple[str, str]

_LINES = {
    Via.ON_ERROR: "error",
    Via.TIMEOUT: "timer",
    Via.POLL: "timer",
    Via.TRANSITION: "manual",
    Via.PLAIN: "manual",
    Via.RETRY: "manual",
}


@dataclass(frozen=True)
class Box:
    name: str
    # step, connector, wait, review, end, unsuccessful or unknown.
    kind: str
    # The kind in words, then the notes.
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Arrow:
    """Every way from one state to another."""

    # automatic, manual, timer or error.
    kind: str
    labels: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Sketch:
    title: str
    initial: str
    boxes: dict[str, Box]
    arrows: dict[Move, Arrow]


def sketch(graph: Graph, path: Collection[Move] = (), states: Iterable[str] = ()) -> Sketch:
    """`failed` and `abandoned` appear only if an edge, `path` or `states` names them."""
    arrows: dict[Move, Arrow] = {}
    for edge in graph.edges:
        line = Arrow(_LINES.get(edge.via, "automatic"))
        labels = arrows.setdefault((edge.source, edge.target), line).labels
        labels += [label for label in wording.edge_labels(graph, edge) if label not in labels]
    for move in path:
        arrows.setdefault(move, _implied(graph, *move))
    declared = [name for _attribute, name, _state in graph.declared]
    named = {*declared, *states, *(target for _source, target in arrows)}
    named.update(source for source, _target in path)
    arrows = {move: arrow for move, arrow in arrows.items() if move[0] in named}
    names = dict.fromkeys([graph.initial, *declared, *sorted(named)])
    boxes = {name: _box(graph, name) for name in names}
    return Sketch(graph.model._meta.label, graph.initial, boxes, arrows)


def _implied(graph: Graph, source: str, target: str) -> Arrow:
    if target == FAILED:
        return Arrow("error", [_("gave up")])
    if target == ABANDONED:
        return Arrow("manual", [_("abandon")])
    if isinstance(graph.states.get(source), Review):
        return Arrow("manual", [_("retry")])
    return Arrow("manual")


def _box(graph: Graph, name: str) -> Box:
    state = graph.states.get(name)
    kind, words = _kind(state)
    return Box(name, kind, (words, *(wording.notes(graph, name) if state else ())))


def _kind(state: State | None) -> tuple[str, str]:
    match state:
        case None:
            return "unknown", _("not in this workflow")
        case Step(connector=True):
            return "connector", _("connector")
        case Step():
            return "step", _("step")
        case Review():
            return "review", _("review")
        case End(success=True):
            return "end", _("end")
        case End():
            return "unsuccessful", _("unsuccessful end")
    return "wait", _("wait")


def printable(text: str) -> str:
    """No format can carry control characters, and most cannot carry lone surrogates."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in text)


# Fill and stroke of each kind of box.
COLOURS = {
    "step": ("#e7f0fa", "#33689c"),
    "connector": ("#efe9fa", "#6a4aa5"),
    "wait": ("#fff7df", "#8f6c00"),
    "review": ("#fdeaea", "#b02f2f"),
    "end": ("#e5f5e8", "#2b7a3d"),
    "unsuccessful": ("#efefef", "#666666"),
    "unknown": ("#ffffff", "#b02f2f"),
}
