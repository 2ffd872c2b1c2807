"""The file of finished training runs, to which several processes may add."""

import contextlib
import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from maqac_envs.files import write_atomically

FORMAT_VERSION = 2


class Job(NamedTuple):
    """What tells one run from another."""

    task: str
    learner: str
    settings: str  # those that were given, as "name=value name=value" in the order of the names
    seed: int
    minutes: float | None  # a run is limited by these, or else by its steps
    cores: int
    steps: int | None = None

    @property
    def order(self) -> tuple[Any, ...]:
        return self._replace(minutes=self.minutes or 0, steps=self.steps or 0)


@dataclasses.dataclass(frozen=True)
class Run:
    job: Job
    curve: list[list[float]]  # seconds, the task's figure in the run's own evaluation, and steps
    peak_gigabytes: float
    cpu: str | None = None  # its model name
    seconds: float | None = None  # that the training took
    final_score: float | None = None  # from a separate evaluation, if there was one
    final_length: float | None = None  # the mean length of that evaluation's episodes

    @property
    def score(self) -> float | None:
        """The separate evaluation's, or else the last one. A peer that made no update has none."""
        if self.final_score is not None:
            return self.final_score
        return self.curve[-1][1] if self.curve else None


_FINDINGS = [field.name for field in dataclasses.fields(Run) if field.name != "job"]


def read(path: Path) -> list[Run]:
    if not path.exists():
        return []
    try:
        stored = json.loads(path.read_text("utf-8"))
        if (version := stored["format_version"]) in range(1, FORMAT_VERSION + 1):
            return [_parsed(run) for run in stored["runs"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file of benchmark runs: {error!r}") from error
    raise ValueError(
        f"{path} has format version {version}, and this script reads up to {FORMAT_VERSION}"
    )


def add(path: Path, run: Run) -> None:
    """One line for each run, in a fixed order, so that a new run is one line of a diff."""
    with _lock(path):
        runs = {x.job: x for x in [*read(path), run]}
        lines = ",\n".join(_line(runs[job]) for job in sorted(runs, key=lambda job: job.order))
        text = f'{{"format_version": {FORMAT_VERSION}, "runs": [\n{lines}\n]}}\n'
        write_atomically(path, text.encode())


@contextlib.contextmanager
def claim(path: Path, job: Job) -> Iterator[bool]:
    """Whether `job` is for this process to run: it is not in the file, and no other is at it."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_lock(path, job).acquire(blocking=False))
        except filelock.Timeout:
            is_free = False
        else:
            is_free = all(run.job != job for run in read(path))
        yield is_free


def _line(run: Run) -> str:
    """Without what is unset, and with the curve last."""
    findings = {name: getattr(run, name) for name in _FINDINGS if name != "curve"}
    fields = run.job._asdict() | findings | {"curve": run.curve}
    return json.dumps({name: x for name, x in fields.items() if x is not None})


def _parsed(run: dict[str, Any]) -> Run:
    """Version 2 only added fields that may be unset, so this reads version 1 too."""
    job = Job(**{"minutes": None} | {name: run[name] for name in Job._fields if name in run})
    if (job.minutes is None) == (job.steps is None):
        raise ValueError("a run needs either minutes or steps")
    return Run(job, **{name: run[name] for name in _FINDINGS if name in run})


def _lock(path: Path, job: Job | None = None) -> filelock.BaseFileLock:
    """Not beside the file, which may be in a repository."""
    name = hashlib.sha256(repr((path.resolve(), job)).encode()).hexdigest()[:24]
    return filelock.FileLock(Path(tempfile.gettempdir(), f"maqac-benchmark-{name}.lock"))
