"""Observation pytrees as Gymnasium's spaces and their elements."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from maqac_envs.types import ArrayTree


def plain(tree: ArrayTree) -> ArrayTree:
    """`tree` in dicts and tuples, the only containers that spaces have, and in NumPy's dtypes."""
    if isinstance(tree, Mapping):
        return {name: plain(child) for name, child in tree.items() if child is not None}
    if isinstance(tree, tuple | list):
        return tuple(plain(child) for child in tree if child is not None)
    if jax.tree_util.all_leaves([tree]):
        return tree.astype(jnp.float32) if tree.dtype == jnp.bfloat16 else tree
    children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    return plain({jax.tree_util.keystr(path, simple=True): child for path, child in children})


def take(tree: ArrayTree, index: int | slice) -> Any:
    """Index the agent axis. Users keep and change what they are given, so these are copies."""
    return jax.tree.map(lambda x: np.array(x[index]), tree)


def space_of(example: ArrayTree) -> spaces.Space[Any]:
    """The space of all values with the shapes and dtypes of a `plain` example."""
    if isinstance(example, dict):
        return spaces.Dict({name: space_of(child) for name, child in example.items()})
    if isinstance(example, tuple):
        return spaces.Tuple(map(space_of, example))
    low, high = -np.inf, np.inf
    if example.dtype == bool:
        low, high = 0, 1
    elif np.issubdtype(example.dtype, np.integer):
        low, high = np.iinfo(example.dtype).min, np.iinfo(example.dtype).max
    return spaces.Box(low, high, example.shape, example.dtype)
