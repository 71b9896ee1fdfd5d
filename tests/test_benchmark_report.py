import pytest

from benchmarks.report import table


def verdicts(workload, **columns):
    lines = table({workload: columns}).splitlines()[2:]
    return [tuple(cell.strip() for cell in line.split("|")[-4:-1]) for line in lines]


def latencies(*values):
    return [{"ms": value} for value in values]


def test_a_rate_is_held_against_the_fastest_peer_and_not_the_baseline():
    rates = {"workflows": 300, "absurd": 100, "dbos": 200, "baseline": 900}
    columns = {name: [{"steps/s": rate}] for name, rate in rates.items()}
    assert verdicts("wide", **columns) == [("1.5x dbos", "at least 1.5x", "yes")]


@pytest.mark.parametrize(("median", "met"), [(2, "yes"), (3, "**no**")])
def test_a_time_is_held_against_the_lowest_median(median, met):
    peers = {"absurd": latencies(4, 4, 90), "dbos": latencies(1, 8, 8)}
    found = verdicts("latency", workflows=latencies(1, median, 70), **peers)
    assert found == [(f"{median / 4}x absurd", "at most 0.5x", met)]


def test_the_idle_cost_is_what_it_adds_to_a_stock_cluster():
    ours, stock = {"% of a core": 2, "queries/s": 11}, {"% of a core": 1.5, "queries/s": 5}
    assert verdicts("idle", workflows=[ours], baseline=[stock]) == [
        ("0.5 more", "at most 1 more", "yes"),
        ("6 more", "at most 5 more", "**no**"),
    ]


def test_no_verdict_is_given_when_the_only_peer_failed():
    assert verdicts("latency", workflows=latencies(1), absurd=[]) == [("", "at most 0.5x", "")]
