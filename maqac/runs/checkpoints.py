"""Orbax checkpoints under `checkpoints/<step>`.

Each is a flat mapping from a leaf's path to a host array. It names no class and no device, so
it opens on any hardware.
"""

import shutil
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from maqac_envs.types import ArrayTree

FOLDER = "checkpoints"

Tree = TypeVar("Tree")


def save(run_dir: Path, step: int, tree: ArrayTree) -> None:
    """Write a checkpoint, and once it is complete, remove the older ones."""
    arrays = {name: np.asarray(_raw(leaf)) for name, leaf in _by_name(tree).items()}
    older = _complete(run_dir)
    with ocp.PyTreeCheckpointer() as checkpointer:  # writes beside the target, then renames
        checkpointer.save((run_dir / FOLDER / str(step)).resolve(), arrays)
    for path in older:
        shutil.rmtree(path)


def latest(run_dir: Path) -> Path:
    """The newest complete checkpoint."""
    paths = _complete(run_dir)
    if not paths:
        raise ValueError(f"{run_dir} has no checkpoint: its run has not reached an evaluation")
    return paths[-1]


def restore(path: Path, like: Tree) -> Tree:
    """The checkpoint at `path`, as a pytree with the structure and shapes of `like`."""
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            arrays = checkpointer.restore(path.resolve())
    except Exception as error:  # Orbax reports a failed read as a bare Exception
        reason = " ".join(str(error).split())[:160]
        raise ValueError(f"the checkpoint {path} is damaged: {reason}") from error

    def leaf(name: str, template: Any) -> jax.Array:
        expected = jax.eval_shape(_raw, template)
        if name not in arrays or arrays[name].shape != expected.shape:
            found = f"has shape {arrays[name].shape}" if name in arrays else "is missing"
            raise ValueError(
                f"the checkpoint {path} does not fit the run's settings: {name} {found}, "
                f"expected shape {expected.shape}"
            )
        array = jnp.asarray(arrays[name])
        return jax.random.wrap_key_data(array) if _is_key(template) else array

    leaves = [leaf(name, template) for name, template in _by_name(like).items()]
    if unused := set(arrays) - set(_by_name(like)):
        raise ValueError(
            f"the checkpoint {path} does not fit the run's settings: {min(unused)} is left over"
        )
    restored: Tree = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return restored


def _complete(run_dir: Path) -> list[Path]:
    paths = [path for path in (run_dir / FOLDER).glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: int(path.name))


def _by_name(tree: ArrayTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
