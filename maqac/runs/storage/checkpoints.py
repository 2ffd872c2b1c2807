"""Orbax checkpoints under `checkpoints/<step>`.

Each is a flat mapping from a leaf's path to an array. It names no class, and opens on any devices.
"""

import contextlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from maqac.runs.migrations import checkpoints as migrations
from maqac.runs.migrations.checkpoints import former_name
from maqac.runs.storage import chunked_arrays, orbax_logs, orbax_paths
from maqac_envs.types import ArrayTree

FOLDER = "checkpoints"

# Both are JSON text, as bytes. Orbax checks its index, but not the arrays themselves.
_NOTES = "position"
_CHECKSUMS = "checksums"

Tree = TypeVar("Tree")


def save(run_dir: Path, step: int, tree: ArrayTree, notes: Any = None) -> None:
    """Write a checkpoint, whole or not at all. Every process of a run calls this."""
    arrays = {name: _raw(leaf) for name, leaf in _by_name(tree).items() if leaf.size}
    if jax.process_count() == 1:
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
    if notes is not None:
        arrays[_NOTES] = _as_bytes(notes)
    arrays[_CHECKSUMS] = _as_bytes({name: _checksum(array) for name, array in arrays.items()})
    path = run_dir / FOLDER / str(step)
    try:
        with (
            orbax_logs.orbax_logs(),
            orbax_paths.for_writing(path) as place,
            chunked_arrays.checkpointer() as checkpointer,
        ):
            checkpointer.save(place, arrays)  # writes beside the target, then renames
    except Exception as error:  # a full disk comes as almost any kind of error
        _remove_unfinished(run_dir)
        kept = f"; {found[-1]} is intact" if (found := complete(run_dir)) else ""
        raise OSError(f"cannot write {path}: {_reason(error)}{kept}") from error


def prune(run_dir: Path, *, keep: int) -> None:
    """Remove all but the newest `keep` checkpoints, and whatever a killed save has left."""
    _remove_unfinished(run_dir)
    for path in complete(run_dir)[:-keep]:
        # Renamed first, so that a half-removed one is never taken for a checkpoint.
        shutil.rmtree(path.rename(path.with_name(f"{path.name}.removed-checkpoint-tmp")))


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
    """A pytree like `like`, whose leaves may name their devices.

    Only the top-level parts that `like` has are read, so a policy loads without the replay.
    """
    templates = _by_name(like)
    wanted = {name: jax.eval_shape(_raw, x) for name, x in templates.items() if x.size}
    with _reading(path) as (checkpointer, place):
        stored = checkpointer.metadata(place).item_metadata.tree
        shapes = {name: tuple(entry.shape) for name, entry in stored.items()}
    wanted = {k: x for k, x in wanted.items() if k in shapes or not migrations.starts_at_zero(k)}
    former = {k: old for k in wanted if k not in shapes and (old := former_name(k)) in shapes}
    wanted = {former.get(name, name): x for name, x in wanted.items()}
    templates = {former.get(name, name): x for name, x in templates.items()}
    _require_fit(path, {name: x.shape for name, x in wanted.items()}, shapes)
    arrays: dict[str, jax.Array] = {}
    for names in chunked_arrays.reading_order(wanted):
        devices = {name: _devices(templates[name]) for name in names}
        arrays |= jax.block_until_ready(jax.tree.map(jnp.asarray, _read(path, devices)))
    arrays |= {old: migrations.from_former(name, arrays[old]) for name, old in former.items()}

    def leaf(name: str, template: Any) -> jax.Array:
        if name not in arrays:  # an empty one, which Orbax does not store, or a newer one
            return jnp.zeros(template.shape, template.dtype, device=_devices(template))
        if _is_key(template):
            key: jax.Array = jax.random.wrap_key_data(arrays[name])
            return key
        array, dtype = arrays[name], wanted[name].dtype  # which jax_enable_x64 may have changed
        return array if array.dtype == dtype else array.astype(dtype)

    leaves = [leaf(name, template) for name, template in templates.items()]
    restored: Tree = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return restored


def array_names(path: Path) -> list[str]:
    """The paths of the leaves that were saved."""
    with _reading(path) as (checkpointer, place):
        return list(checkpointer.metadata(place).item_metadata.tree)


def read_notes(path: Path) -> Any:
    """The `notes` that were saved."""
    text = _read(path, {_NOTES: None})[_NOTES]
    with _reading(path):
        return json.loads(text.tobytes())


def _read(path: Path, devices: dict[str, Any]) -> dict[str, Any]:
    how = {
        name: ocp.ArrayRestoreArgs(sharding=where) if where else ocp.RestoreArgs(np.ndarray)
        for name, where in devices.items()
    }
    with _reading(path) as (checkpointer, place):
        if _CHECKSUMS in checkpointer.metadata(place).item_metadata.tree:  # from format 2
            how[_CHECKSUMS] = ocp.RestoreArgs(np.ndarray)
        request = ocp.args.PyTreeRestore(dict.fromkeys(how, 0), how, partial_restore=True)
        arrays: dict[str, Any] = checkpointer.restore(place, args=request)
        if _CHECKSUMS in arrays:
            expected = json.loads(arrays.pop(_CHECKSUMS).tobytes())
            for name, array in arrays.items():
                if None not in (sums := {expected[name], _checksum(array)}) and len(sums) > 1:
                    raise ValueError(f"{name} differs from its checksum")
    return arrays


def _as_bytes(value: Any) -> Any:
    text = json.dumps(value, default=lambda x: np.asarray(x).item())
    return np.frombuffer(text.encode(), np.uint8)


def _checksum(array: Any) -> int | None:
    """None for an array of which this process holds only a part."""
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        return None
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[tuple[Any, Path]]:
    """Yields a checkpointer, and the name under which it is to read `path`."""
    try:
        with (
            orbax_logs.orbax_logs(),
            orbax_paths.for_reading(path) as place,
            chunked_arrays.checkpointer() as checkpointer,
        ):
            yield checkpointer, place
    except Exception as error:  # Orbax reports a failed read as a bare Exception
        older = complete(path.parent.parent)[:-1]
        way_out = f"; move it away to fall back on {older[-1]}" if older else ""
        raise ValueError(f"the checkpoint {path} is damaged: {_reason(error)}{way_out}") from error


def _require_fit(path: Path, wanted: dict[str, Any], stored: dict[str, Any]) -> None:
    problem = f"the checkpoint {path} does not fit the run's settings"
    for name, shape in wanted.items():
        if stored.get(name) != shape:
            found = f"has shape {stored[name]}" if name in stored else "is missing"
            raise ValueError(f"{problem}: {name} {found}, expected shape {shape}")
    parts = {name.split(".")[0] for name in wanted}
    if unused := [name for name in stored if name.split(".")[0] in parts and name not in wanted]:
        raise ValueError(f"{problem}: {min(unused)} is left over")


def _remove_unfinished(run_dir: Path) -> None:
    for path in (run_dir / FOLDER).glob("*-checkpoint-tmp*"):
        shutil.rmtree(path, ignore_errors=True)


def _reason(error: Exception) -> str:
    """TensorStore names the system's error only at the end of a long message."""
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return " ".join(str(error).split())[:160]


def _by_name(tree: ArrayTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _devices(template: Any) -> Any:
    where = getattr(template, "sharding", None)
    return where if isinstance(getattr(where, "mesh", None), jax.sharding.Mesh) else None


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
