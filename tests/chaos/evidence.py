"""All that the audit judges: the tables as they were left, and what the harness saw itself."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Story:
    """One record. `record` is None if it is not in the database."""

    number: int
    plan: dict
    record: object = None
    history: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    jobs: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    events: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    deeds: list = field(default_factory=list)
    # The keys under which the service charged.
    charges: list = field(default_factory=list)

    def __str__(self):
        return f"{self.plan['workflow']} {self.number}"


@dataclass
class Evidence:
    stories: list
    # By key: when its result was first committed, and the request that cancelled it.
    journaled: dict
    refunds: dict
    left_open: set
    faults: list
    caller_errors: list
    cluster_problems: list


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
