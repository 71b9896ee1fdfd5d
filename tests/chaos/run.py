"""One run: feed records and strike, let things settle, audit."""

import contextlib
import json
import sys
import time

from django.core.management import call_command
from django.db import connection
from django_q.tasks import async_task, result

from tests.chaos import gathering, report
from tests.chaos.app.sabotage import PATCHES
from tests.chaos.audit import audit
from tests.chaos.faults import Faults, pids_of, schedule, stopping_problems
from tests.chaos.people import People
from tests.chaos.plans import plan_for
from tests.chaos.service import Service
from tests.support.cluster import Cluster, wait_until
from workflows.models import History, Job

WORKERS = 2
# Seconds from one fault to the next, unless there are so many records that they need longer.
GAP = 0.9
RECORDS_A_SECOND = 70
MOST_BACKLOG = 200
# Settling ends when history has not grown for this many leases, or has grown without end.
STALL = 15
MOST_ENTRIES_A_RECORD = 50


class Inconclusive(Exception):
    """The run did not test what it was meant to."""


def run(options, url, overrides, postgres):
    """Returns the number of violations."""
    started = time.monotonic()
    call_command("migrate", run_syncdb=True, verbosity=0)
    gathering.install_witness()
    numbers = range(1, options.records + 1)
    plans = {number: plan_for(options.seed, number, options.steps_only) for number in numbers}
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(Service(plans))
        clusters = [_cluster(name, url, overrides, service, options) for name in "ab"]
        for cluster in clusters:
            stack.callback(_close, cluster, options.output)
            cluster.start(wait=False)
        for cluster in clusters:
            cluster.wait_until_ready()
        faults = Faults(clusters, postgres, service, options.lease)
        with People(plans) as people:
            service.interrupt = people.interrupt
            try:
                _storm(options, list(plans), people, faults)
            finally:
                faults.end()
            calm = time.monotonic()
            connection.close()
            _settle(options, people)
            settled = time.monotonic()
        faults.problems += _wind_down(clusters)
    found = gathering.gather(plans, service, people, faults)
    seconds = {"in all": time.monotonic() - started, "to settle": settled - calm}
    figures = {**report.figures(found), "seconds": {k: round(v) for k, v in seconds.items()}}
    violations = audit(found)
    print(report.render(figures, violations))
    if options.output:
        _save(options.output, found, figures, violations)
    _require_a_fair_test(options, service, faults)
    return sum(map(len, violations.values()))


def _cluster(name, url, overrides, service, options):
    environment = {
        "PGAPPNAME": f"cluster-{name}",
        "CHAOS_SERVICE_PORT": str(service.port),
        "CHAOS_SABOTAGE": options.sabotage or "",
    }
    return Cluster(url, q_cluster={"workers": WORKERS}, settings=overrides, env=environment)


def _close(cluster, output):
    cluster.close()
    if output:
        (output / f"{cluster.environment['PGAPPNAME']}.log").write_text(cluster.log)


def _storm(options, numbers, people, faults):
    """Each fault has its share of the records, which arrive around it."""
    count = max(options.faults, 1)
    gap, together = max(GAP, len(numbers) / count / RECORDS_A_SECOND), 5
    if options.steps_only:
        gap, together = GAP, len(numbers)
    strikes = schedule(options.seed, options.faults, connection.vendor, options.steps_only)
    for position, strike in enumerate(strikes or [None]):
        _let_clusters_catch_up(people)
        if strike:
            faults.wait_for_turn(strike[0])
        ends = time.monotonic() + gap
        share = slice(len(numbers) * position // count, len(numbers) * (position + 1) // count)
        people.arrive(numbers[share], gap, together)
        if strike:
            time.sleep(gap * strike[2] / 2)
            faults.strike(*strike)
        time.sleep(max(0, ends - time.monotonic()))
        if (position + 1) % 25 == 0:
            print(f"{position + 1} faults, {share.stop:,} records", file=sys.stderr)


def _let_clusters_catch_up(people):
    """Or a slow machine would do most of the work after the last fault."""
    limit = time.monotonic() + 5
    while people.backlog > MOST_BACKLOG and time.monotonic() < limit:
        time.sleep(0.05)


def _settle(options, people):
    """Returns when nothing is left to do, or nothing more gets done. The audit tells which."""
    entries, changed = 0, time.monotonic()
    while time.monotonic() - changed < STALL * options.lease:
        before, entries = entries, History.objects.count()
        if entries > MOST_ENTRIES_A_RECORD * options.records:
            return
        if entries != before:
            changed = time.monotonic()
        elif _is_idle(people) and History.objects.count() == entries:
            return
        time.sleep(0.3)


def _is_idle(people):
    return not Job.objects.filter(model__startswith="chaos.").exists() and people.are_done()


def _wind_down(clusters):
    """Each cluster must be whole again, run an ordinary task, and stop when asked."""
    problems = []

    def is_whole(cluster):
        helpers = [pids_of(cluster, role) for role in ("keeper", "pusher", "monitor")]
        return cluster.running and all(helpers) and len(cluster.worker_pids) >= WORKERS

    try:
        wait_until(lambda: all(map(is_whole, clusters)), message="each cluster has every process")
        unheard = {cluster.pid for cluster in clusters}

        def all_have_answered():
            tasks = [async_task("os.getpgrp") for _ in range(4)]
            for task in tasks:
                unheard.discard(wait_until(lambda task=task: result(task), message="a task ran"))
            return not unheard

        wait_until(all_have_answered, message="each cluster has run an ordinary task")
    except AssertionError as error:
        problems.append(str(error))
    for cluster in clusters:
        cluster.process.terminate()
    return problems + [problem for cluster in clusters for problem in stopping_problems(cluster)]


def _save(output, found, figures, violations):
    summary = {"figures": figures, "violations": violations}
    (output / "report.json").write_text(json.dumps(summary, indent=1))
    named = {violation.partition(":")[0] for each in violations.values() for violation in each}
    stories = [report.timeline(story, found) for story in found.stories if str(story) in named]
    (output / "stories.txt").write_text("\n\n".join(stories))
    (output / "faults.txt").write_text("\n".join(map(str, found.faults)))


def _require_a_fair_test(options, service, faults):
    used = {request.about for request in service.ledger if request.operation == "sabotage"}
    if unused := PATCHES.get(options.sabotage, {}).keys() - used:
        raise Inconclusive(f"The engine never called {sorted(unused)}. Update app/sabotage.py.")
    missed = sum(fault.moment is None for fault in faults.struck)
    if 2 * missed > len(faults.struck):
        raise Inconclusive(f"{missed} faults caught no worker at work. Give more --records.")
