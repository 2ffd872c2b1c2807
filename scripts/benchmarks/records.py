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

FORMAT_VERSION = 1


class Job(NamedTuple):
    """What tells one run from another."""

    task: str
    learner: str
    settings: str  # those that were given, as "name=value name=value" in the order of the names
    seed: int
    minutes: float
    cores: int


@dataclasses.dataclass(frozen=True)
class Run:
    job: Job
    curve: list[list[float]]  # seconds, the share of battles won or else the return, and steps
    peak_gigabytes: float

    @property
    def score(self) -> float | None:
        """The last one. A peer that made no update in its time has none."""
        return self.curve[-1][1] if self.curve else None


def read(path: Path) -> list[Run]:
    if not path.exists():
        return []
    try:
        stored = json.loads(path.read_text("utf-8"))
        if (version := stored["format_version"]) == FORMAT_VERSION:
            return [_parsed(run) for run in stored["runs"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file of benchmark runs: {error!r}") from error
    raise ValueError(f"{path} has format version {version}, and this script reads {FORMAT_VERSION}")


def add(path: Path, run: Run) -> None:
    """One line for each run, in a fixed order, so that a new run is one line of a diff."""
    with _lock(path):
        runs = {x.job: x for x in [*read(path), run]}
        lines = ",\n".join(
            json.dumps({**job._asdict(), "peak_gigabytes": x.peak_gigabytes, "curve": x.curve})
            for job, x in sorted(runs.items())
        )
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


def _parsed(run: dict[str, Any]) -> Run:
    return Run(Job(*(run[name] for name in Job._fields)), run["curve"], run["peak_gigabytes"])


def _lock(path: Path, job: Job | None = None) -> filelock.BaseFileLock:
    """Not beside the file, which may be in a repository."""
    name = hashlib.sha256(repr((path.resolve(), job)).encode()).hexdigest()[:24]
    return filelock.FileLock(Path(tempfile.gettempdir(), f"maqac-benchmark-{name}.lock"))
