"""Mermaid and DOT, for other programs to lay out. States get numbers, so no name is a keyword."""

import re
from collections.abc import Iterable

from workflows.definition.graph import Graph
from workflows.diagrams.sketch import COLOURS, printable, sketch

_MERMAID_SHAPES = {
    "connector": ("[[", "]]"),
    "wait": ("(", ")"),
    "review": ("{{", "}}"),
    "end": ("([", "])"),
    "unsuccessful": ("([", "])"),
}
_DOT_SHAPES = {
    "connector": "shape=component",
    "wait": 'style="filled,rounded"',
    "review": "shape=octagon",
    "end": 'style="filled,rounded", peripheries=2',
    "unsuccessful": 'style="filled,rounded", peripheries=2',
}
_DOT_LINES = {"automatic": "solid", "manual": "solid", "timer": "dotted", "error": "dashed"}


def mermaid(graph: Graph) -> str:
    drawn = sketch(graph)
    ids = {name: f"s{number}" for number, name in enumerate(drawn.boxes)}
    lines = ['start((" "))']
    for name, box in drawn.boxes.items():
        left, right = _MERMAID_SHAPES.get(box.kind, ("[", "]"))
        lines.append(f"{ids[name]}{left}{_mermaid_text([name, *box.lines])}{right}:::wf_{box.kind}")
    lines.append(f"start --> {ids[drawn.initial]}")
    for (source, target), arrow in drawn.arrows.items():
        line = "-.->" if arrow.kind in ("timer", "error") else "-->"
        label = f"|{_mermaid_text(arrow.labels)}|" if arrow.labels else ""
        lines.append(f"{ids[source]} {line}{label} {ids[target]}")
    for kind in dict.fromkeys(box.kind for box in drawn.boxes.values()):
        fill, stroke = COLOURS[kind]
        lines.append(f"classDef wf_{kind} fill:{fill},stroke:{stroke},color:#222")
    return "flowchart TD\n" + "".join(f"    {line}\n" for line in lines)


def _mermaid_text(lines: Iterable[str]) -> str:
    # An underscore at the edge of a word is Markdown's emphasis.
    special = re.compile(r"[^\w ,.]|(?<![^\W_])_|_(?![^\W_])")
    escaped = (special.sub(lambda found: f"#{ord(found[0])};", printable(line)) for line in lines)
    return f'"{"<br>".join(escaped)}"'


def dot(graph: Graph) -> str:
    drawn = sketch(graph)
    ids = {name: f"s{number}" for number, name in enumerate(drawn.boxes)}
    lines = [
        'node [shape=box, style=filled, fontname="sans-serif", fontsize=11]',
        'edge [fontname="sans-serif", fontsize=10]',
        "start [shape=point, width=0.15]",
    ]
    for name, box in drawn.boxes.items():
        fill, stroke = COLOURS[box.kind]
        lines.append(
            f'{ids[name]} [label={_dot_text([name, *box.lines])}, fillcolor="{fill}", '
            f'color="{stroke}", {_DOT_SHAPES.get(box.kind, "shape=box")}]'
        )
    lines.append(f"start -> {ids[drawn.initial]}")
    lines += [
        f"{ids[source]} -> {ids[target]} "
        f"[label={_dot_text(arrow.labels)}, style={_DOT_LINES[arrow.kind]}]"
        for (source, target), arrow in drawn.arrows.items()
    ]
    body = "".join(f"    {line}\n" for line in lines)
    return f"digraph {_dot_text([drawn.title])} {{\n{body}}}\n"


def _dot_text(lines: Iterable[str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'
