"""Read older checkpoints, and lift their arrays and those of saved policies to the form of today.

Up to format 5, Orbax wrote them: Zarr arrays in OCDBT databases, which TensorStore reads.
"""

import contextlib
import fnmatch
import json
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maqac.runs.migrations import learners
from maqac.runs.storage import arrays
from maqac.runs.storage.arrays import Stored
from maqac_envs.types import ArrayTree

# Before format 5, running moments held a variance, to which this was added wherever it was used.
_ADDED_TO_VARIANCE = {"normalizer.reward": 0.0, "learner.returns": 1e-4}
_START_AT_ZERO = (
    *("collector*.overflowed", "ended*.overflowed"),  # new in format 4
    "collector.fault",  # in format 5
    "*.timestep.cut",  # and the rest in format 6
    *("normalizer.*.strays", "normalizer.*.reach"),
    *("normalizer.reward.endings.*", "normalizer.reward.is_steady"),
)
_AGENT_STATES, _ROWS = "replay.rows.timestep.obs.agent_state", "replay.rows.timestep.last"
_WRITERS = "ocdbt.process_*"


def lift(stored: Stored, like: ArrayTree) -> Stored:
    """`stored`, with the arrays of `like` that it holds under older names, or does without."""
    lifted = dict(stored)
    for name, template in arrays.by_name(like).items():
        if name in stored:
            if name.startswith(_AGENT_STATES):
                lifted[name] = _without_copies(stored[name], template, stored[_ROWS])
            continue
        owner, _, field = name.rpartition(".")
        if field == "deviation" and f"{owner}.variance" in stored:
            variance = lifted.pop(f"{owner}.variance")[...]
            lifted[name] = np.sqrt(variance + _ADDED_TO_VARIANCE.get(owner, 1e-8))
        elif any(fnmatch.fnmatchcase(name, pattern) for pattern in _START_AT_ZERO):
            lifted[name] = np.zeros(template.shape, template.dtype)
    return lifted


def _without_copies(states: Any, template: Any, rows: Any) -> Any:
    """Up to format 5, a replay held a copy for each agent of what they all see alike."""
    axis = len(rows.shape)
    if states.shape == template.shape or template.shape[axis : axis + 1] != (1,):
        return states
    return states[tuple(slice(0, 1 if i == axis else n) for i, n in enumerate(states.shape))]


def lift_policy_meta(meta: dict[str, Any]) -> None:
    """A saved policy of version 1 describes its learner as a run of format 5 does.

    One that names no teams has one learner for all its agents.
    """
    meta.setdefault("teams", [])
    if meta["format_version"] == 1:
        learners.from_5(meta)


def is_orbax(checkpoint: Path) -> bool:
    return (checkpoint / "_METADATA").exists()


@contextlib.contextmanager
def opened_orbax(checkpoint: Path) -> Iterator[Stored]:
    """The arrays, which are read when they are sliced. The stored files stay as they are."""
    import tensorstore as ts

    checkpoint = checkpoint.resolve()
    # Under a path with brackets, Orbax left out the index that joins its writers' databases. Under
    # one with a backslash, those went to another folder.
    strayed = Path(checkpoint.as_posix().replace("\\", "/") + ".orbax-checkpoint-tmp")
    folders = [*checkpoint.glob(_WRITERS)] or [*strayed.glob(_WRITERS)]
    folders = [checkpoint] if (checkpoint / "manifest.ocdbt").exists() else folders
    with contextlib.ExitStack() as stack:
        bases = [{"driver": "file", "path": f"{_plain_name(x, stack)}/"} for x in folders]
        parts = [ts.KvStore.open({"driver": "ocdbt", "base": x}).result() for x in bases]
        database = parts[0] if len(parts) == 1 else ts.KvStore.open("memory://").result()
        for part in parts if len(parts) > 1 else ():
            for key in part.list().result():
                database[key] = part[key]
        keys = [key.decode() for key in database.list().result()]
        names = [key.removesuffix("/.zarray") for key in keys if key.endswith("/.zarray")]
        if not names:
            raise ValueError("it holds no arrays")
        zarr = {"driver": "zarr", "fill_missing_data_reads": False}
        opening = {name: ts.open(zarr, kvstore=database / f"{name}/", read=True) for name in names}
        stored = {name: _Zarr(name, future.result()) for name, future in opening.items()}
        if "checksums" in stored:  # from format 2
            for name, checksum in json.loads(stored.pop("checksums")[...].tobytes()).items():
                stored[name].checksum = checksum
        yield stored


def _plain_name(folder: Path, stack: contextlib.ExitStack) -> Path:
    """TensorStore splits at a backslash, keeps a suffix for itself, and takes only UTF-8."""
    if not re.search(r"\\|\.__lock|[\ud800-\udfff]", str(folder)):
        return folder
    link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint")
    link.symlink_to(folder, target_is_directory=True)
    return link


class _Zarr:
    checksum: int | None = None  # an array that was spread over several hosts has none

    def __init__(self, name: str, store: Any) -> None:
        self._name, self._store = name, store
        self.shape, self.dtype = store.shape, store.dtype.numpy_dtype

    def __getitem__(self, index: Any) -> NDArray[Any]:
        part = self._store[index] if self.checksum is None else self._store
        arrays.require_room(self._name, part.shape, self.dtype)
        array: NDArray[Any] = part.read().result()
        if self.checksum is None:
            return array
        if zlib.crc32(array.reshape(-1).view(np.uint8).data) != self.checksum:
            raise ValueError(f"{self._name} differs from its checksum")
        return np.asarray(array[index])
