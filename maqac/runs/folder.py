"""Write a run folder: never over earlier results, and each file whole or not at all."""

import contextlib
import itertools
import json
import math
import os
import time
from pathlib import Path
from typing import Any

from maqac.runs import checkpoints, config
from maqac.runs.curve import draw_curve
from maqac.runs.plan import Plan
from maqac_envs.types import ArrayTree

_METRICS = "metrics.jsonl"
_CURVE = "curve.png"


class RunFolder:
    """A new run's folder: `out`, or a fresh one under `runs/`."""

    def __init__(self, plan: Plan, out: str | os.PathLike[str] | None) -> None:
        description = config.describe(plan)
        stored = json.loads(description)
        env, algorithm = (stored["env"]["id"] or "custom", stored["algorithm"]["name"] or "custom")
        self.title = f"{algorithm} on {env}, seed {plan.seed}"
        self.unit = "updates" if plan.trainer.algorithm._offline else "steps"
        self.records: list[dict[str, Any]] = []
        if out is None:
            stem = f"{env}-{algorithm}-seed{plan.seed}-{time.strftime('%Y%m%d-%H%M%S')}"
            names = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
            self.path = next(path for name in names if _claim(path := Path("runs", name)))
        else:
            self.path = Path(out).expanduser()
            if not _claim(self.path):
                raise ValueError(f"{self.path} already holds a run; choose another folder as out")
        write_atomically(self.path / config.FILENAME, description)

    def release_if_unused(self) -> None:
        """Take back a run that ended with no result, so that its `out` can be given again."""
        if not self.records:
            with contextlib.suppress(OSError):  # rmdir leaves whatever is not empty
                (self.path / checkpoints.FOLDER).rmdir()
                (self.path / config.FILENAME).unlink()
                self.path.rmdir()

    def record(self, record: dict[str, Any], policy: ArrayTree) -> None:
        """Add an evaluation, with the checkpoint that it scored."""
        checkpoints.save(self.path, record["step"], policy)
        self.records.append(record)
        lines = "".join(json_line(record) + "\n" for record in self.records)
        write_atomically(self.path / _METRICS, lines.encode())
        write_atomically(self.path / _CURVE, draw_curve(self.records, self.title, self.unit))


def _claim(path: Path) -> bool:
    """Take `path` unless it holds any file of a run. Of two racing processes, one wins."""
    try:
        if any((path / name).exists() for name in (config.FILENAME, _METRICS, _CURVE)):
            return False
        path.mkdir(parents=True, exist_ok=True)
        try:
            (path / checkpoints.FOLDER).mkdir()
        except FileExistsError:
            return False
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(f"cannot write a run to {path}: {reason}; choose another out") from error
    return True


def json_line(record: dict[str, Any]) -> str:
    """Strict JSON, which has no NaN: a number that is not finite becomes null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: strict(part) for name, part in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(record))


def write_atomically(path: Path, contents: bytes) -> None:
    """A reader, or a crash, sees either the old file or the new one."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
