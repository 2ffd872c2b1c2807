"""Let a function that is written for any trailing axes get vmap's axis last.

A battle has too few units to fill a vector register, and its envs do.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from maqac_envs.fusion import stored
from maqac_envs.types import ArrayTree

Result = TypeVar("Result")


def with_batch_last(function: Callable[..., Result], *arguments: ArrayTree) -> Result:
    """`function(*arguments)`, with no gradient. Each enclosing vmap adds a last axis to them."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, is_batched: list[Any], *arguments: ArrayTree) -> tuple[ArrayTree, Any]:
        def moved(x: Any, has_axis: bool) -> Any:
            return jnp.moveaxis(x if has_axis else jnp.broadcast_to(x, (size, *x.shape)), 0, -1)

        inputs = stored(jax.tree.map(moved, stored(list(arguments)), is_batched))
        results = stored(wrapped(*inputs))
        results = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)
        return results, jax.tree.map(lambda _: True, results)

    result: Result = wrapped(*jax.lax.stop_gradient(arguments))
    return result


def places(count: int, like: jax.Array) -> jax.Array:
    """0 to `count` - 1 along a first axis, to broadcast against arrays with the axes of `like`."""
    return jnp.arange(count, dtype=jnp.int32).reshape(count, *[1] * (like.ndim - 1))
