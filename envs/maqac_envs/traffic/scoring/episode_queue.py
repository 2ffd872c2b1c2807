"""Play many episodes of unequal lengths a few at once, starting the next whenever one ends.

All at once, every episode would cost as much as the longest.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.branching import replace_if, select

Episode = TypeVar("Episode")
Result = TypeVar("Result")


def play_all(
    count: int,
    at_once: int,
    begin: Callable[[Array], Episode],
    advance: Callable[[Array, Episode], tuple[Episode, Array]],
    result: Callable[[Episode], Result],
) -> Result:
    """The results [count, ...] of the episodes that `begin(index)` starts.

    `advance(index, episode)` makes one step, and says whether the episode is over.
    """

    def known(index: Array) -> Array:  # with none left to start, the last one is played on
        return jnp.minimum(index, count - 1)

    def step(carry: Any) -> Any:
        index, playing, results = carry
        playing, over = jax.vmap(advance)(known(index), playing)
        over &= index < count

        def hand_over() -> Any:
            row, found = jnp.where(over, index, count), jax.vmap(result)(playing)
            kept = jax.tree.map(lambda xs, x: xs.at[row].set(x, mode="drop"), results, found)
            following = jnp.where(over, index.max() + jnp.cumsum(over, dtype=jnp.int32), index)
            fresh = jax.vmap(begin)(known(following))
            return following, jax.vmap(select)(over, fresh, playing), kept

        return replace_if(over.any(), hand_over, (index, playing, results))

    index = jnp.arange(min(at_once, count), dtype=jnp.int32)
    playing = jax.vmap(begin)(index)
    empty = jax.tree.map(
        lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), jax.vmap(result)(playing)
    )
    results: Result = jax.lax.while_loop(
        lambda carry: (carry[0] < count).any(), step, (index, playing, empty)
    )[2]
    return results
