"""Short runs of the fault harness. `make chaos` is the long one."""

import json
import subprocess
import sys

import pytest

from tests.support.binaries import postgres_directory
from tests.support.cluster import ROOT

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def chaos(output, arguments, codes=(0, 1)):
    """Returns the exit code, the figures, and the promises that were broken."""
    if "sqlite" not in arguments:
        postgres_directory()
    command = [sys.executable, "-m", "tests.chaos", "--output", output, *arguments.split()]
    with subprocess.Popen(command, cwd=ROOT) as harness:
        try:
            code = harness.wait()
        finally:
            # Not a kill, so that it ends its servers and clusters.
            harness.terminate()
    assert code in codes, "The harness could not do its work. Its output says why."
    report = json.loads((output / "report.json").read_text())
    print((output / "stories.txt").read_text()[:10_000])
    return code, report["figures"], {promise for promise, v in report["violations"].items() if v}


@pytest.mark.parametrize(
    ("database", "kinds"),
    [
        pytest.param("postgresql", 13, marks=pytest.mark.postgres),
        pytest.param("sqlite", 11, marks=pytest.mark.sqlite),
    ],
)
def test_every_promise_holds_under_every_kind_of_fault(tmp_path, database, kinds):
    code, figures, broken = chaos(tmp_path, f"--database {database} --records 300 --faults {kinds}")

    assert (code, broken) == (0, set())
    assert figures["records"] == 300
    assert len(figures["faults by kind"]) == kinds
    assert {"shipped", "booked", "thanked", "abandoned"} <= figures["final states"].keys()
    assert {"kept", "applied", "duplicate"} <= figures["events"].keys()
    assert figures["charges refunded"] and figures["calls repeated under one key"]


@pytest.mark.postgres
def test_every_promise_holds_for_steps_that_overlap(tmp_path):
    # On a busy machine steps are too slow to overlap much, and the harness then exits with 2.
    _, figures, broken = chaos(tmp_path, "--steps-only --records 3000 --faults 8", (0, 1, 2))

    assert broken == set()
    assert figures["faults by moment"].keys() - {"no worker caught"}
    assert {"paid_out", "abandoned"} <= figures["final states"].keys()


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("safeguard", "promise"),
    [
        ("guard", "no run is lost or stuck"),
        ("journal", "no journaled connector is called again"),
    ],
)
def test_the_audit_fails_an_engine_without_its_safeguard(tmp_path, safeguard, promise):
    code, _, broken = chaos(tmp_path, f"--sabotage {safeguard} --records 80 --faults 2")

    assert code == 1
    assert promise in broken
