"""Find run folders and read their two JSON files. No checkpoint is opened and no env is built."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from maqac.runs.config.files import contents, field, json_object, parsing
from maqac.runs.config.setup import Setup, has_config, read_setup
from maqac_envs.machine import free_memory

_METRICS = "metrics.jsonl"
_WEIGHTS = ("checkpoints", "policies")  # the folders of a run that need no search
_LARGEST = 1e100
_BYTES_PER_BYTE = 20  # of memory, for a file's lines as objects and as the report's tables

Record = dict[str, Any]
"""One line of `metrics.jsonl`."""


@dataclasses.dataclass
class Run:
    """One seed with one value of every setting: a plain run, or a cell of a sweep."""

    folder: Path
    setup: Setup
    cell: int | None
    seed: int
    sweep: dict[str, Any]
    records: list[Record] = dataclasses.field(default_factory=list)  # in order of step
    failure: Record | None = None  # the line that says why it ended

    @property
    def name(self) -> str:
        return str(self.folder) if self.cell is None else f"{self.folder} cell {self.cell}"

    @property
    def settings(self) -> dict[str, Any]:
        return self.setup.settings | self.sweep

    @property
    def last(self) -> Record:
        return self.failure or self.records[-1]


def read_runs(roots: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """Every run in or below `roots`, and warnings about those that have no evaluation."""
    runs: list[Run] = []
    warnings = []
    folders = find_folders(roots)
    sizes = {x: (x / _METRICS).stat().st_size for x in folders if (x / _METRICS).is_file()}
    if _BYTES_PER_BYTE * sum(sizes.values()) > free_memory():
        largest = max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"{sum(sizes.values()) / 1e6:,.0f} MB of metrics do not fit in the free memory; "
            f"the most are in {largest / _METRICS}"
        )
    for folder in folders:
        setup = read_setup(folder)
        found = _read_metrics(folder, setup) if folder in sizes else []
        if not found:
            warnings.append(f"{folder} has no evaluation yet and is left out")
        elif len(found) < setup.cells:
            warnings.append(f"{folder} has lines for only {len(found)} of its {setup.cells} cells")
        runs += found
    if not runs:
        raise ValueError(f"no run in {', '.join(map(str, roots))} has an evaluation yet")
    return runs, warnings


def find_folders(roots: Sequence[Path]) -> list[Path]:
    """Each run folder once, however many roots and links lead to it."""
    found: dict[Path, Path] = {}
    for root in roots:
        if not root.is_dir():
            problem = "is a file" if root.exists() else "does not exist"
            raise ValueError(f"{root} {problem}; give a run folder, or a folder that holds some")
        below = list(_walk(root))
        if not below:
            raise ValueError(f"there is no run folder in {root}; `maqac train` makes one")
        for folder in below:
            found.setdefault(folder.resolve(), folder)
    return [found[place] for place in sorted(found)]


def _walk(root: Path) -> Iterator[Path]:
    """Without recursion, since folders may lie within one another to any depth."""
    seen, waiting = set(), [root]
    while waiting:
        if (place := (folder := waiting.pop()).resolve()) in seen:
            continue
        seen.add(place)
        with os.scandir(folder) as entries:
            is_folder = {entry.name: entry.is_dir() for entry in entries}
        if is_run := _METRICS in is_folder or has_config(folder):
            yield folder
        skipped = _WEIGHTS if is_run else ()
        below = (x for x in is_folder if is_folder[x] and x[0] != "." and x not in skipped)
        waiting += [folder / name for name in sorted(below, reverse=True)]


def number(record: Record, key: str) -> float | None:
    """The value of `key`, if it is a number that statistics can take without overflowing."""
    value = record.get(key)
    return value if isinstance(value, int | float) and abs(value) < _LARGEST else None


def _read_metrics(folder: Path, setup: Setup) -> list[Run]:
    path = folder / _METRICS
    runs: dict[tuple[int | None, int], Run] = {}
    for line, text in enumerate(contents(path).splitlines(), 1):
        if not text.strip():
            continue
        with parsing(path, line):
            record = json_object(text)
            _check(record)
            cell, seed, sweep = record.get("cell"), record["seed"], record.get("sweep", {})
            _extend(runs.setdefault((cell, seed), Run(folder, setup, cell, seed, sweep)), record)
    return sorted(runs.values(), key=lambda run: (run.cell or 0, run.seed))


def _check(record: Record) -> None:
    field(record, "seed", int, "an integer")
    field(record, "step", int, "an integer")
    field(record, "wall_time", int | float, "a number")
    for key in ("step", "wall_time"):
        if number(record, key) is None:
            raise ValueError(f"{key} must be finite and below {_LARGEST}, not {record[key]!s:.30}")
    field(record, "eval_return", int | float | None, "a number")
    for key, kind, expected in [("cell", int, "an integer"), ("sweep", dict, "an object")]:
        if key in record:
            field(record, key, kind, expected)


def _extend(run: Run, record: Record) -> None:
    if run.failure:
        raise ValueError("it follows the line on which its run failed")
    if record.get("sweep", {}) != run.sweep:
        raise ValueError(f"its cell had the sweep values {run.sweep} before")
    failed = record.get("failed") is not None
    # A failure may be found at the step of the last evaluation.
    if run.records and record["step"] < run.last["step"] + (not failed):
        raise ValueError(f"step {record['step']} of its run comes after step {run.last['step']}")
    if failed:
        run.failure = record
    else:
        run.records.append(record)
