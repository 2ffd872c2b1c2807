"""The structure, shapes and dtypes of an observation, as JSON."""

import json
from typing import Any

import jax
import numpy as np

from maqac_envs.types import ArrayTree


def to_json(tree: ArrayTree) -> Any:
    """Each array becomes a text like "float32[2, 12]". A container that JSON lacks is a list."""
    if jax.tree_util.all_leaves([tree]):
        return f"{tree.dtype}{list(tree.shape)}"
    if type(tree) is dict and all(isinstance(name, str) for name in tree):
        return {name: to_json(part) for name, part in tree.items()}
    return [to_json(part) for part in jax.tree.leaves(tree, is_leaf=lambda x: x is not tree)]


def zeros_from_json(layout: Any) -> ArrayTree:
    """A pytree of zeros with that layout."""

    def zeros(text: str) -> Any:
        dtype, bracket, shape = text.partition("[")
        return np.broadcast_to(np.zeros((), dtype), json.loads(bracket + shape))

    return jax.tree.map(zeros, layout)
