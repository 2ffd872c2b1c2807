"""The whole state of training, under `checkpoints/<step>/`: one zip file from each process."""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from maqac.runs.execution import hosts
from maqac.runs.migrations import checkpoints as older
from maqac.runs.storage import arrays
from maqac.runs.storage.arrays import Stored, Tree
from maqac_envs.files import sync
from maqac_envs.types import ArrayTree

FOLDER = "checkpoints"

_NOTES = "position"  # JSON text, as an array of bytes
_UNFINISHED = "-checkpoint-tmp"


def save(run_dir: Path, step: int, tree: ArrayTree, notes: Any = None) -> None:
    """Write a checkpoint, whole or not at all. Every process of a run calls this."""
    path = run_dir / FOLDER / str(step)
    draft = path.with_name(f"{step}.new{_UNFINISHED}")
    text = json.dumps(notes, default=lambda x: np.asarray(x).item())
    contents = arrays.by_name(tree) | {_NOTES: np.frombuffer(text.encode(), np.uint8)}
    hosts.on_first(lambda: _remove_unfinished(run_dir))
    failure = 0
    try:
        draft.mkdir(parents=True, exist_ok=True)
        file = _files(draft, jax.process_count())[jax.process_index()]
        arrays.write(file, contents)
        sync(file)
    except OSError as error:
        failure = error.errno or errno.EIO
    if failure := max(hosts.gather(failure)[0]):
        hosts.on_first(lambda: _remove_unfinished(run_dir))
        kept = f"; {found[-1]} is intact" if (found := complete(run_dir)) else ""
        raise OSError(f"cannot write {path}: {os.strerror(failure)}{kept}")
    hosts.on_first(lambda: os.fspath(draft.rename(path)))


def prune(run_dir: Path, *, keep: int) -> None:
    """Remove all but the newest `keep` checkpoints, and whatever a killed save has left."""
    _remove_unfinished(run_dir)
    for path in complete(run_dir)[:-keep]:
        # Renamed first, so that a half-removed one is never taken for a checkpoint.
        shutil.rmtree(path.rename(path.with_name(f"{path.name}.old{_UNFINISHED}")))


def complete(run_dir: Path) -> list[Path]:
    """The checkpoints, oldest first."""
    paths = [path for path in (run_dir / FOLDER).glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: int(path.name))


def latest(run_dir: Path) -> Path:
    """The newest complete checkpoint."""
    paths = complete(run_dir)
    if not paths:
        raise ValueError(f"{run_dir} has no checkpoint: its run has not reached an evaluation")
    return paths[-1]


def restore(path: Path, like: Tree) -> Tree:
    """The parts that `like` has, from a checkpoint or from the file of an evaluated policy."""
    with _opened(path) as stored:
        problem = f"the checkpoint {path} does not fit the run's settings"
        return arrays.restore(older.lift(stored, like), like, problem)


def array_names(path: Path) -> list[str]:
    """The paths of the leaves that were saved."""
    with _opened(path) as stored:
        return list(stored)


def read_notes(path: Path) -> Any:
    """The `notes` that were saved."""
    with _opened(path) as stored:
        return json.loads(stored[_NOTES][...].tobytes())


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Stored]:
    before = [] if path.is_file() else complete(path.parent.parent)[:-1]
    advice = f"; move it away to fall back on {before[-1]}" if before else ""
    with arrays.reporting_damage(f"the checkpoint {path} is damaged", advice):
        files = [path] if path.is_file() else _files(path, len([*path.glob("arrays-*.zip")]) or 1)
        with older.opened_orbax(path) if older.is_orbax(path) else arrays.opened(files) as stored:
            yield stored


def _files(checkpoint: Path, processes: int) -> list[Path]:
    return [checkpoint / f"arrays-{index + 1}-of-{processes}.zip" for index in range(processes)]


def _remove_unfinished(run_dir: Path) -> None:
    for path in (run_dir / FOLDER).glob(f"*{_UNFINISHED}*"):
        shutil.rmtree(path, ignore_errors=True)
