import itertools
import random
import re
from datetime import timedelta
from xml.etree import ElementTree

import pytest
from django.test.utils import isolate_apps
from playwright.sync_api import sync_playwright

from tests.apps.core.models import Purchase
from tests.support.binaries import chromium
from workflows import (
    End,
    Every,
    Poll,
    Rate,
    Retry,
    Route,
    Timeout,
    Wait,
    connector,
    diagrams,
    step,
    transition,
)
from workflows.definition import registry
from workflows.models import Workflow

PURCHASE = Purchase._workflow_graph
ODD = 'end "a" \\N <script>&amp; --> | `b` _c_ %%{x}\x00'


def graph_of(**members):
    with isolate_apps("tests.support"):
        members["__module__"] = "tests.support.models"
        return type("Thing", (Workflow,), members)._workflow_graph


def handler(self, ctx): ...


def having(svg, name):
    found = ElementTree.fromstring(svg).iter()
    return [element for element in found if name in element.get("class", "").split()]


def states(svg, name="wf-state"):
    return {one.get("data-state"): [*one.itertext()] for one in having(svg, name)}


def edges(svg, name="wf-edge"):
    found = having(svg, name)
    return {(one.get("data-from", ""), one.get("data-to")): [*one.itertext()] for one in found}


def random_graph(seed):
    dice = random.Random(seed)
    names = [f"{'wide_' * dice.randrange(4)}state_{number}" for number in range(dice.randint(1, 9))]
    members = {}
    for name in names:
        to = [*names, "failed", "abandoned"]
        routes = [Route(dice.choice(to), when=lambda thing: thing.total > 1000), dice.choice(to)]
        members[name] = dice.choice(
            [
                End(),
                Wait(timers=[Timeout(90, to=dice.choice(to))]),
                step(routes, on_error=dice.choice(to), retry=Retry(3))(handler),
                connector(dice.choice(to), concurrency=2, time_limit=5)(handler),
            ]
        )
    if dice.random() < 0.3:
        members["cancel"] = transition("*", names[-1])(lambda self: None)
    return graph_of(**members)


def test_it_shows_kinds_timers_polls_limits_and_compensations():
    call = connector(
        [Route("rest", when=lambda one: one.pk > 1), Route("over", when=lambda one: not one.pk)],
        poll=Poll(120, 10, "lost"),
        retry=Retry(3),
        rate=Rate(5, 1),
        concurrency=2,
        time_limit=1.5,
        priority=7,
    )(handler)

    def undo(self, ctx): ...

    timers = [Every(3600, "nudge"), Timeout(timedelta(days=3), to="over")]
    graph = graph_of(
        call=call,
        undo=call.compensation(undo),
        rest=Wait(timers=timers),
        over=End(),
        lost=End(success=False),
    )
    svg = diagrams.svg(graph)
    assert states(svg, "wf-connector")["call"] == [
        *("call", "connector", "3 attempts", "polls every 2 min", "time limit 1.5 s"),
        *("2 at a time", "5 per 1 s", "priority 7", "undone by undo"),
    ]
    assert states(svg, "wf-wait") == {"rest": ["rest", "wait", "every 1 h: nudge"]}
    assert [*states(svg, "wf-end"), *states(svg, "wf-unsuccessful")] == ["over", "lost"]
    assert edges(svg) == {
        ("", "call"): [],
        ("call", "rest"): ["if one.pk > 1"],
        ("call", "over"): ["if not one.pk"],
        ("call", "lost"): ["after 10 polls"],
        ("rest", "over"): ["after 3 d"],
    }


def test_the_path_taken_includes_moves_that_no_edge_declares():
    moves = [("", "reserve"), ("reserve", "failed"), ("failed", "reserve"), ("reserve", "charge")]
    moves.append(("charge", "abandoned"))
    svg = diagrams.svg(PURCHASE, path=[*moves, ("charge", "charge")], current="abandoned")
    assert set(edges(svg, "wf-taken")) == set(moves)
    assert set(states(svg, "wf-visited")) == {"reserve", "failed", "charge", "abandoned"}
    assert list(states(svg, "wf-current")) == ["abandoned"]
    assert not {"failed", "abandoned"} & set(states(diagrams.svg(PURCHASE)))


def test_counts_are_shown_and_described_even_for_a_removed_state():
    svg = diagrams.svg(PURCHASE, counts={"paid": 1234, "gone": 2, "charge": 0, "": 9})
    assert [one.text for one in having(svg, "wf-count")] == ["1,234", "2"]
    assert list(states(svg, "wf-unknown")) == ["gone"]
    root = ElementTree.fromstring(svg)
    assert (root.get("role"), root.get("aria-label")) == ("img", "States of core.Purchase")
    assert "paid: end; records: 1,234; to expired (refund)." in root.findtext("{*}desc")


def test_links_stay_within_reach_of_a_screen_reader():
    root = ElementTree.fromstring(diagrams.svg(PURCHASE, links={"paid": "?state=paid&o=1"}))
    assert root.get("role") == "group"
    assert [link.get("href") for link in root.findall("{*}a")] == ["?state=paid&o=1"]


def test_a_name_stays_text_in_every_format():
    graph = graph_of(only=End(name=ODD))
    shown = ODD.replace("\x00", "\ufffd")
    assert states(diagrams.svg(graph))[shown][0] == shown
    label = re.search(r's0\(\["([\w #;]+)', diagrams.mermaid(graph))[1]
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == shown
    assert 'label="end \\"a\\" \\\\N <script>&amp;amp; -->' in diagrams.dot(graph)


def test_mermaid_and_dot_have_every_declared_move():
    moves = len({(edge.source, edge.target) for edge in PURCHASE.edges})
    assert len(re.findall(r"s\d -\.?->", diagrams.mermaid(PURCHASE))) == moves
    assert len(re.findall(r"s\d -> s\d", diagrams.dot(PURCHASE))) == moves


def test_the_svg_needs_no_inline_style_or_script_and_never_varies():
    svg = diagrams.svg(PURCHASE, current="paid", counts={"paid": 1})
    assert not re.search(r"<style|<script| style=| on\w+=| id=", svg)
    assert svg == diagrams.svg(PURCHASE, current="paid", counts={"paid": 1})


MEASURE = """svg => {
    const box = node => { const b = node.getBBox(); return [b.x, b.y + 1, b.x + b.width, b.y + b.height - 1] };
    const all = (node, query) => [...node.querySelectorAll(query)];
    return {
        size: [0, 0, svg.viewBox.baseVal.width, svg.viewBox.baseVal.height],
        apart: all(svg, ".wf-box, .wf-label").map(box),
        inside: all(svg, ".wf-state").map(g => [".wf-box", "text"].map(q => all(g, q).map(box))),
        points: all(svg, ".wf-line").flatMap(line => Array.from({length: 24}, (_, n) => {
            const point = line.getPointAtLength(2 + (line.getTotalLength() - 2) * n / 24);
            return [point.x, point.y, point.x, point.y];
        })),
    };
}"""  # noqa: E501


def overlap(one, other):
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def within(inner, outer):
    return all(outer[axis] <= inner[axis] and inner[axis + 2] <= outer[axis + 2] for axis in (0, 1))


@pytest.mark.browser
def test_in_a_browser_no_box_label_or_arrow_covers_a_box_or_a_label():
    graphs = [*registry.graphs().values()][:8] + [random_graph(seed) for seed in range(20)]
    drawings = [diagrams.svg(graph, counts={graph.initial: 12345}) for graph in graphs]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium()).new_page()
        page.set_content("".join(drawings))
        measured = [svg.evaluate(MEASURE) for svg in page.locator("svg").all()]
    assert len(measured) == len(graphs)
    for number, found in enumerate(measured):
        assert all(within(box, found["size"]) for box in found["apart"]), number
        assert not any(itertools.starmap(overlap, itertools.combinations(found["apart"], 2))), (
            number
        )
        assert all(within(text, box) for (box,), texts in found["inside"] for text in texts), number
        assert not any(overlap(p, box) for p in found["points"] for box in found["apart"]), number
