"""What a measure that keeps a record asks of one task."""

import dataclasses
from typing import Any

CORES = 2  # for which the targets are set
FIRST_SEED = 901  # no setting was tuned on this seed or on those after it


@dataclasses.dataclass(frozen=True)
class Task:
    minutes: float
    target: float | None  # for the IQM of the seeds' scores
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    seeds: int = 3
    floor: float | None = None  # which no seed may be under
