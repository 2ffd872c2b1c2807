"""How far a run has come: what the host remembers, which each checkpoint stores as JSON."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from maqac.runs.config.files import contents, parsing
from maqac.runs.storage import checkpoints

METRICS = "metrics.jsonl"

Record = dict[str, Any]  # a line of metrics.jsonl
Chunk = tuple[int, dict[str, list[float]]]  # a compiled call's iterations, and its metrics by cell


@dataclasses.dataclass
class Position:
    """Steps are counted here, as int32 ends at 2.1 billion."""

    steps: int
    failed: list[str | None]  # for each cell, why it was given up
    wall_time: float = 0.0
    evaluations: int = 0
    records: list[Record] = dataclasses.field(default_factory=list)
    chunks: list[Chunk] = dataclasses.field(default_factory=list)  # since the last evaluation
    reached: list[float | None] | None = None  # the limits [steps, minutes] at which it ended
    # How much of `wall_time` went to "training", to waiting for "evaluation" and to "saving".
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    config: dict[str, Any] | None = None  # `config.json` as it was then; older notes lack it

    @classmethod
    def read(cls, checkpoint: Path) -> "Position":
        try:
            return cls(**checkpoints.read_notes(checkpoint))
        except TypeError as error:
            raise ValueError(f"the checkpoint {checkpoint} is damaged: {error}") from error

    def cells_left(self) -> list[int]:
        return [cell for cell, reason in enumerate(self.failed) if not reason]

    def latest(self) -> list[Record]:
        """Each cell's newest line."""
        newest = {record.get("cell", 0): record for record in self.records}
        return [newest[cell] for cell in sorted(newest)]


def read_metrics(run_dir: Path) -> list[Record]:
    """The lines of `metrics.jsonl`, or without that file, those that the newest checkpoint has."""
    if not (path := run_dir / METRICS).exists():
        found = checkpoints.complete(run_dir)
        return Position.read(found[-1]).records if found else []
    lines = contents(path).splitlines()
    with parsing(path):
        records = [json.loads(line) for line in lines if line.strip()]
        return [record | {"step": int(record["step"])} for record in records]
