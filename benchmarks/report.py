"""The figures as Markdown, with all that is needed to repeat them."""

import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.catalogue import BASELINE, OURS, PEERS, WORKLOADS

COLUMNS = (OURS, *PEERS, BASELINE)
PACKAGES = (
    "django-fsm-workflows",
    "absurd-sdk",
    "dbos",
    "procrastinate",
    "django-q2",
    "django-fsm-2",
    "Django",
    "psycopg",
)


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cell(values):
    if not values:
        return "failed"
    spread = f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return number(statistics.median(values)) + spread


def _verdict(row, medians):
    """Our result, the target, and whether the one meets the other."""
    sign = {"ratio": "{}x", "difference": "{} more", "figure": "{}"}[row.judged_as]
    bounds = {"at least": row.at_least, "at most": row.at_most}
    target = "".join(f"{k} {sign.format(v)}" for k, v in bounds.items() if v is not None)
    rivals = [name for name in row.against if name in medians]
    if OURS not in medians or (row.against and not rivals):
        return "", target, ""
    result, named = medians[OURS], ""
    if rivals:
        best = (max if row.figure in ("steps/s", "runs/s") else min)(rivals, key=medians.get)
        result = result / medians[best] if row.judged_as == "ratio" else result - medians[best]
        named = f" {best}" if row.judged_as == "ratio" else ""
    met = result >= row.at_least if row.at_least else row.at_most and result <= row.at_most
    return sign.format(number(result)) + named, target, target and ("yes" if met else "**no**")


def table(results):
    """`results[workload][column]` lists the figures of each round that succeeded."""
    lines = [("Work", "Unit", *COLUMNS, "Result", "Target", "Met")]
    lines.append(("---",) * len(lines[0]))
    for name, columns in results.items():
        for row in WORKLOADS[name].rows:
            values = {who: [each[row.figure] for each in rounds] for who, rounds in columns.items()}
            medians = {who: statistics.median(found) for who, found in values.items() if found}
            cells = [_cell(values[who]) if who in values else "" for who in COLUMNS]
            lines.append((f"`{name}`: {row.title}", row.figure, *cells, *_verdict(row, medians)))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _settings(table):
    general = ", ".join(f"`{key}={value}`" for key, value in table.items() if key != "in")
    special = [f"in `{name}`, {_settings(values)}" for name, values in table.get("in", {}).items()]
    return "; ".join([general or "the defaults", *special])


def conditions(arguments, tuning, server, disturbed):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    facts = [
        f"Medians and ranges. Interleaved rounds: {arguments.rounds}. Scale: {arguments.scale:g}.",
        f"{model[1] if model else platform.machine()}, {psutil.cpu_count()} cores,"
        f" {memory:.0f} GiB, shared by the workers and the database.",
        f"{sum(disturbed)} of {len(disturbed)} measurements began while other work kept it busy.",
        f"{server}.",
        f"Python {platform.python_version()}, "
        + ", ".join(f"{package} {version(package)}" for package in PACKAGES)
        + ".",
        *(f"{name}: {_settings(tuning[name])}." for name in arguments.engines if tuning[name]),
    ]
    return "\n".join(f"- {fact}" for fact in facts)
