"""Every workload: who runs it, on what, and the targets that its figures are held to."""

from dataclasses import dataclass, field

OURS, BASELINE = "workflows", "baseline"
PEERS = ("absurd", "dbos", "procrastinate", "django-q2")
ENGINES = (OURS, *PEERS, "bare")


@dataclass(frozen=True)
class Row:
    """Our figure is judged as a `ratio` to, or a `difference` from, the best of `against`."""

    title: str
    figure: str
    against: tuple[str, ...] = PEERS
    judged_as: str = "ratio"
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Case:
    engine: str
    fixture: str = "empty"
    options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    function: str
    options: dict
    cases: dict[str, Case]
    rows: list[Row]
    work: str = "narrow"
    database: str = "postgresql"


ALONE = {OURS: Case(OURS)}
RIVALS = ALONE | {peer: Case(peer) for peer in PEERS}
BARE = {BASELINE: Case("bare")}
STOCK = {BASELINE: Case("django-q2")}
PARKED = {OURS: Case(OURS, "parked"), BASELINE: Case(OURS)}
VS_BASELINE = {"against": (BASELINE,)}
OVER_BASELINE = VS_BASELINE | {"judged_as": "difference"}
ITSELF = {"against": (), "judged_as": "figure"}

WORKLOADS = {
    "backlog": Workload(
        "throughput:backlog",
        {"runs": 1500},
        RIVALS | BARE,
        [
            Row("Backlog of three-step runs (baseline: bare writes)", "steps/s", at_least=2),
            Row("From launching the workers to their first step", "s to start"),
        ],
    ),
    "wide": Workload(
        "throughput:backlog",
        {"runs": 1000},
        RIVALS | BARE,
        [Row("The same with 30 fields and related rows", "steps/s", at_least=1.5)],
        work="wide",
    ),
    "connectors": Workload(
        "throughput:connectors",
        {"runs": 640},
        # django-q2 has no threads: two workers would make 20 calls a second.
        {name: case for name, case in RIVALS.items() if name != "django-q2"},
        [
            Row("Connectors that wait 100 ms (ideal: 640)", "calls/s", **ITSELF, at_least=576),
            Row("The most that one process held meanwhile", "connections", **ITSELF, at_most=4),
        ],
        work="connector",
    ),
    "retry": Workload(
        "throughput:backlog",
        {"runs": 1000},
        RIVALS,
        [Row("Every step fails once", "steps/s", at_least=2)],
        work="retry",
    ),
    "delay": Workload(
        "throughput:backlog",
        {"runs": 1000, "delay": 0.001},
        RIVALS | BARE,
        [Row("Backlog, with 1 ms added to each round trip", "steps/s", at_least=2)],
    ),
    "latency": Workload(
        "latency:first_step",
        {"runs": 60},
        RIVALS | BARE,
        [Row("Starting commit to first step (baseline: a bare claim)", "ms", at_most=0.5)],
    ),
    "latency-pooled": Workload(
        "latency:first_step",
        {"runs": 25},
        ALONE,
        [Row("The same through pgbouncer, without LISTEN", "ms", **ITSELF, at_most=50)],
        database="pgbouncer",
    ),
    "bulk": Workload(
        "starting:in_bulk",
        {"runs": 100_000},
        RIVALS | BARE,
        [Row("bulk_create and start (baseline: no start)", "runs/s", at_least=1)],
    ),
    "create": Workload(
        "starting:one_by_one",
        {"runs": 300},
        RIVALS | BARE,
        [Row("create and start one (baseline: no start)", "ms", at_most=1)],
    ),
    "large": Workload(
        "throughput:backlog",
        {"runs": 1000},
        {OURS: Case(OURS, "finished", {"runs": 10_000}), BASELINE: Case(OURS)},
        [
            Row(
                "10x the backlog beside a million finished (baseline: the small case)",
                "steps/s",
                **VS_BASELINE,
                at_least=0.9,
            )
        ],
    ),
    "idle": Workload(
        "resting:idle",
        {"seconds": 3},
        ALONE | STOCK,
        [
            Row("Idle cluster (baseline: a stock one)", "% of a core", **OVER_BASELINE, at_most=1),
            Row("Idle cluster (baseline: a stock one)", "queries/s", **OVER_BASELINE, at_most=5),
        ],
    ),
    "parked-idle": Workload(
        "resting:idle",
        {"seconds": 3},
        PARKED,
        [Row("Idle, a million timers (baseline: none)", "% of a core", **VS_BASELINE, at_most=1.2)],
    ),
    "parked-claim": Workload(
        "throughput:backlog",
        {"runs": 1500},
        PARKED,
        [
            Row(
                "Claiming and running, a million timers (baseline: none)",
                "ms a step",
                **VS_BASELINE,
                at_most=1.2,
            )
        ],
    ),
    "timers": Workload(
        "latency:timer_lateness",
        {"timers": 50},
        ALONE,
        [Row("A timer's lateness, 95th percentile", "ms", **ITSELF, at_most=50)],
    ),
    "sqlite": Workload(
        "throughput:backlog",
        {"runs": 400},
        {name: RIVALS[name] for name in (OURS, "django-q2")} | BARE,
        [Row("Backlog on SQLite (baseline: bare writes)", "steps/s")],
        database="sqlite",
    ),
    "manual": Workload(
        "inprocess:manual",
        {"records": 300},
        ALONE | BARE,
        [Row("Manual transition (baseline: django-fsm under a lock)", "ms", **VS_BASELINE)],
    ),
    "model": Workload(
        "inprocess:load_and_save",
        {"records": 300},
        ALONE | BARE,
        [
            Row("A record of 30 fields (baseline: a plain model)", "µs to load", **VS_BASELINE),
            Row("A record of 30 fields (baseline: a plain model)", "ms to save", **VS_BASELINE),
        ],
        work="wide",
    ),
    "drain": Workload(
        "inprocess:drain",
        {"runs": 200},
        ALONE | BARE,
        [Row("drain() in a test, on SQLite (baseline: bare writes)", "ms a run", **VS_BASELINE)],
        database="sqlite",
    ),
    "startup": Workload(
        "inprocess:startup",
        {"launches": 5},
        ALONE | STOCK,
        [Row("manage.py check (baseline: django-q2 and django-fsm)", "ms", **VS_BASELINE)],
    ),
    "soak": Workload(
        "resting:soak",
        {},
        ALONE,
        [
            Row("Soak, while new runs keep starting", "steps/s before", **ITSELF),
            Row("Soak: throughput with an old transaction open", "% while held", **ITSELF),
            Row("Soak: throughput once it has closed", "% afterwards", **ITSELF, at_least=90),
            Row("Soak: growth of the cluster", "% more memory", **ITSELF, at_most=5),
        ],
    ),
}
DEFAULT = [name for name in WORKLOADS if name != "soak"]
