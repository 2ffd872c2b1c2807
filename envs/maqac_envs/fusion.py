"""Keep XLA from computing a value again in every loop that reads it."""

from typing import TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


def stored(arrays: Tree) -> Tree:
    """`arrays`, written to memory here if this is a CPU. Their gradients pass as they are."""
    if jax.default_backend() != "cpu":  # elsewhere, fewer kernels are faster
        return arrays
    same: Tree = _through_a_loop(arrays)
    return same


@jax.custom_jvp
def _through_a_loop(arrays: Tree) -> Tree:
    """XLA drops its barriers before it fuses, and sees that this loop never runs only after."""
    never = jax.lax.optimization_barrier(0)
    same: Tree = jax.lax.fori_loop(0, never, lambda _, x: jax.tree.map(_changed, x), arrays)
    return same


_through_a_loop.defjvp(lambda primals, tangents: (_through_a_loop(*primals), tangents[0]))


def _changed(x: jax.Array) -> jax.Array:
    return ~x if x.dtype == jnp.bool else -x
