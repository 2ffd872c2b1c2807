"""Branches that stay cheap under vmap."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


def select(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Choose between two pytrees of one structure, on a scalar `condition`."""
    chosen: Tree = jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
    return chosen


def replace_if(condition: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` if `condition` holds, else `otherwise`.

    Under vmap, `lax.cond` always runs both branches, host callbacks included. This runs
    `compute` only when at least one lane of any enclosing vmap asks for it.
    """
    chosen: Tree = jax.lax.cond(
        _in_any_lane(condition), lambda: select(condition, compute(), otherwise), lambda: otherwise
    )
    return chosen


@jax.custom_batching.custom_vmap
def _in_any_lane(condition: Array) -> Array:
    return jnp.any(condition)


@_in_any_lane.def_vmap
def _reduce_lanes(axis_size: int, in_batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return _in_any_lane(condition), False
