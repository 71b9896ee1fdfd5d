"""The command line, and the order of the rounds."""

import argparse
import signal
import sys
import tempfile
import time
import tomllib
from contextlib import nullcontext
from pathlib import Path

from benchmarks import report
from benchmarks.catalogue import BASELINE, DEFAULT, ENGINES, OURS, PEERS, WORKLOADS
from benchmarks.runner import Runner, TrialFailedError
from tests.support.servers import MissingBinary, PgBouncer, Postgres

SERVER_SETTINGS = {"shared_buffers": "512MB", "max_wal_size": "4GB"}


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not a number above zero")
        return kind(text)

    return number


def one_of(choices):
    def name(text):
        if text.strip().lower() not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text.strip().lower()

    return name


def engines(text):
    return [one_of(ENGINES)(name) for name in text.split(",")]


def setting(text):
    """One line of TOML, which is a table of one engine's settings."""
    ((engine, values),) = tomllib.loads(text).items()
    return one_of(ENGINES)(engine), dict(values)


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks")
    add = parser.add_argument
    add("workloads", nargs="*", type=one_of(WORKLOADS), help=f"{', '.join(DEFAULT)}; or soak")
    add("--engines", type=engines, default=ENGINES, help=f"some of {','.join(ENGINES)}")
    add("--rounds", type=positive(int), help="3 by default, or 1 for the soak alone")
    add("--scale", type=positive(float), default=1, help="multiplies the amount of work")
    add("--minutes", type=positive(float), default=30, help="the length of the soak")
    add("--set", type=setting, action="append", default=[], metavar="ENGINE.NAME=VALUE")
    add("--profile", type=Path, metavar="DIRECTORY", help="for py-spy profiles of our workers")
    arguments = parser.parse_args()
    arguments.workloads = list(dict.fromkeys(arguments.workloads or DEFAULT))
    arguments.rounds = arguments.rounds or (1 if arguments.workloads == ["soak"] else 3)
    return arguments


def load_tuning(overrides):
    tuning = tomllib.loads(Path(__file__).with_name("tuning.toml").read_text())
    for engine, values in overrides:
        for table in tuning[engine], *tuning[engine].get("in", {}).values():
            table |= values
    return tuning


def tuning_for(name, table):
    return {k: v for k, v in table.items() if k != "in"} | table.get("in", {}).get(name, {})


def chosen_cases(workload, chosen):
    """A row without peers is nothing without its baseline, so that comes along with ours."""
    if workload.cases.keys().isdisjoint(PEERS):
        return workload.cases if OURS in chosen else {}
    return {column: case for column, case in workload.cases.items() if case.engine in chosen}


def run_workload(runner, name, arguments, tuning):
    workload = WORKLOADS[name]
    cases = list(chosen_cases(workload, arguments.engines).items())
    results = {column: [] for column, _ in cases}
    options = {"minutes": arguments.minutes} if name == "soak" else {}
    for number in range(arguments.rounds):
        # Every other round runs backwards, so that a drift in the machine's speed favours nobody.
        for column, case in cases[:: -1 if number % 2 else 1]:
            profile, began = None, time.monotonic()
            if arguments.profile and column != BASELINE and case.engine == OURS:
                arguments.profile.mkdir(parents=True, exist_ok=True)
                profile = str(arguments.profile.resolve() / f"{name}-{number + 1}.txt")
            settings = tuning_for(name, tuning[case.engine])
            try:
                figures = runner.measure(workload, case, options, settings, profile)
                results[column].append(figures)
                outcome = ", ".join(f"{report.number(v)} {k}" for k, v in figures.items())
                outcome += " (the machine was busy)" if runner.disturbed[-1] else ""
            except TrialFailedError as error:
                outcome = f"FAILED\n{error}"
            took = time.monotonic() - began
            print(f"{name} {number + 1}, {column} ({took:.0f} s): {outcome}", file=sys.stderr)
    return results


def describe(postgres):
    with postgres.connect() as connection:
        names = ["server_version", "fsync", "synchronous_commit", *SERVER_SETTINGS]
        version, *values = (connection.execute(f"SHOW {name}").fetchone()[0] for name in names)
    settings = ", ".join(f"`{k}={v}`" for k, v in zip(names[1:], values, strict=True))
    return f"PostgreSQL {version.split()[0]} over loopback TCP: {settings}"


def main():
    arguments = parse_arguments()
    tuning = load_tuning(arguments.set)
    pooled = any(WORKLOADS[name].database == "pgbouncer" for name in arguments.workloads)
    with (
        Postgres(fsync=True, settings=SERVER_SETTINGS) as postgres,
        PgBouncer(postgres) if pooled else nullcontext() as pooler,
        tempfile.TemporaryDirectory(prefix="workflows-benchmark-") as directory,
    ):
        server = describe(postgres)
        runner = Runner(postgres, pooler, Path(directory), arguments.scale)
        results = {n: run_workload(runner, n, arguments, tuning) for n in arguments.workloads}
    results = {name: columns for name, columns in results.items() if columns}
    conditions = report.conditions(arguments, tuning, server, runner.disturbed)
    print(report.table(results), conditions, sep="\n\n")
    succeeded = [len(rounds) for columns in results.values() for rounds in columns.values()]
    if failures := len(succeeded) * arguments.rounds - sum(succeeded):
        sys.exit(f"{failures} measurements failed, and are left out of the table.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except MissingBinary as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
