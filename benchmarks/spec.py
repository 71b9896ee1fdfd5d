"""What one measurement is, as handed to the processes that make it."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Any, Self

VARIABLE = "BENCHMARK_SPEC"


@dataclass(frozen=True)
class Spec:
    engine: str
    database: str
    directory: str
    work: str = "narrow"
    scale: float = 1
    tuning: dict[str, Any] = field(default_factory=dict)
    profile: str | None = None

    @classmethod
    def current(cls) -> Self:
        return cls(**json.loads(os.environ[VARIABLE]))

    def environment(self) -> dict[str, str]:
        return os.environ | {
            VARIABLE: json.dumps(asdict(self)),
            "DJANGO_SETTINGS_MODULE": "benchmarks.settings",
        }

    def sized(self, count: int) -> int:
        return max(10, round(count * self.scale))
