"""Find run folders and read their two JSON files. No checkpoint is opened and no env is built."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from maqac.runs.config.migrations import FORMAT_VERSION, migrate

_CONFIG, _METRICS = "config.json", "metrics.jsonl"

Record = dict[str, Any]
"""One line of `metrics.jsonl`."""


@dataclasses.dataclass(frozen=True)
class Setup:
    """What `config.json` says of all the runs in its folder."""

    env_id: str | None  # None for the user's own env
    options: dict[str, Any]
    algorithm: str | None  # None for the user's own class
    settings: dict[str, Any]  # all that can tell two methods apart
    cells: int
    steps: int | None  # where it is meant to end; None if a clock may stop it first
    device: str | None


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
    for folder in find_folders(roots):
        setup = _read_config(folder / _CONFIG)
        found = _read_metrics(folder, setup) if (folder / _METRICS).exists() else []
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
        below = list(_walk(root, set()))
        if not below:
            raise ValueError(f"there is no run folder in {root}; `maqac train` makes one")
        for folder in below:
            found.setdefault(folder.resolve(), folder)
    return [found[place] for place in sorted(found)]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (place := folder.resolve()) in seen:
        return
    seen.add(place)
    with os.scandir(folder) as entries:
        is_folder = {entry.name: entry.is_dir() for entry in entries}
    # Other tools write a config.json too.
    is_run = _METRICS in is_folder or (
        _CONFIG in is_folder and b'"format_version"' in _contents(folder / _CONFIG)
    )
    if is_run:
        yield folder
    for name in sorted(is_folder):
        if is_folder[name] and not name.startswith(".") and not (is_run and name == "checkpoints"):
            yield from _walk(folder / name, seen)


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error


@contextlib.contextmanager
def _parsing(path: Path, line: int | None = None) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, json.JSONDecodeError):
            line, reason = line or error.lineno, f"it is not JSON ({error.msg})"
        where = f" at line {line}" if line else ""
        raise ValueError(f"{path} is damaged{where}: {reason}") from error


def _object(text: str | bytes) -> dict[str, Any]:
    if not isinstance(parsed := json.loads(text), dict):
        raise ValueError("it is not a JSON object")
    return parsed


def _field(stored: dict[str, Any], key: str, kind: Any, expected: str) -> Any:
    if isinstance(value := stored[key], bool) or not isinstance(value, kind):
        raise ValueError(f"{key} must be {expected}, not {value!r}")
    return value


def number(record: Record, key: str) -> float | None:
    """The value of `key`, if it is a finite number."""
    value = record.get(key)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _read_config(path: Path) -> Setup:
    contents = _contents(path)
    with _parsing(path):
        stored = _object(contents)
        version = _field(stored, "format_version", int, "an integer")
        if version <= FORMAT_VERSION:
            migrate(stored)
            return _parse_config(stored)
    raise ValueError(
        f"{path} has format version {version}, and this maqac reads up to {FORMAT_VERSION}; "
        "upgrade maqac"
    )


def _parse_config(stored: dict[str, Any]) -> Setup:
    env, algorithm = (_field(stored, key, dict, "an object") for key in ("env", "algorithm"))
    shapes = [env.get(key) for key in ("spec", "agent_state", "global_state")]
    settings = {
        **algorithm["settings"],
        **stored["trainer"],
        **{key: algorithm.get(key) for key in ("model", "given_initial_params")},
        **{key: stored.get(key) for key in ("views", "data", "init")},
    }
    # Two settings that would tell equal runs apart, or say twice how they differ.
    if settings.get("history", 1) != 1:
        settings["views"] = None
    if "uint8" not in json.dumps(shapes):
        settings.pop("encoder_width", None)
    defaults: dict[str, Any] = {"seeds": 1, "sweep": {}, "steps": None}
    stored = defaults | stored
    steps = _field(stored, "steps", int | None, "an integer")
    return Setup(
        env_id=_field(env, "id", str | None, "a task id"),
        options=_field(env, "options", dict, "an object") if env["id"] else {"shapes": shapes},
        algorithm=_field(algorithm, "name", str | None, "text"),
        settings=settings,
        cells=_field(stored, "seeds", int, "an integer")
        * math.prod(len(values) for values in stored["sweep"].values()),
        steps=steps if stored.get("minutes") is None else None,
        device=str(stored["device"]) if "device" in stored else None,
    )


def _read_metrics(folder: Path, setup: Setup) -> list[Run]:
    path = folder / _METRICS
    runs: dict[tuple[int | None, int], Run] = {}
    for line, text in enumerate(_contents(path).splitlines(), 1):
        if not text.strip():
            continue
        with _parsing(path, line):
            record = _object(text)
            _check(record)
            cell, seed, sweep = record.get("cell"), record["seed"], record.get("sweep", {})
            _extend(runs.setdefault((cell, seed), Run(folder, setup, cell, seed, sweep)), record)
    return sorted(runs.values(), key=lambda run: (run.cell or 0, run.seed))


def _check(record: Record) -> None:
    _field(record, "seed", int, "an integer")
    _field(record, "step", int, "an integer")
    if not math.isfinite(_field(record, "wall_time", int | float, "a number")):
        raise ValueError(f"wall_time must be finite, not {record['wall_time']}")
    _field(record, "eval_return", int | float | None, "a number")
    for key, kind, expected in [("cell", int, "an integer"), ("sweep", dict, "an object")]:
        if key in record:
            _field(record, key, kind, expected)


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
