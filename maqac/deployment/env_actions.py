"""`Interface.to_env_action` in JAX, so that an exported file can answer in the env's own terms."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.hosted.actions import Choices, Ranges
from maqac_envs.hosted.interface import Interface


def env_actions(interface: Interface, action: Array) -> dict[str, Array]:
    """By output name: each agent's part of `action`, in the shape and the bounds of its space."""
    outputs = {}
    for index, agent in enumerate(interface.agents):
        name = "env_action" if interface.container == "none" else f"env_action.{agent.name}"
        if isinstance(agent.actions, Choices):
            outputs[name] = _chosen(agent.actions, action[index])
        else:
            outputs[name] = _stretched(agent.actions, action[index, : agent.actions.size])
    return outputs


def _chosen(choices: Choices, chosen: Array) -> Array:
    numbers = np.arange(choices.size, dtype=np.int32)
    table = np.array(choices.to_env(numbers), np.int32).reshape(choices.size, -1)
    is_chosen = jnp.minimum(chosen, choices.size - 1) == numbers[:, None]
    return jnp.where(is_chosen, table, 0).sum(axis=0).reshape(choices.shape)


def _stretched(ranges: Ranges, x: Array) -> Array:
    low, high = np.array([ranges.low, ranges.high], float)
    has_low, has_high = ~np.isnan(low), ~np.isnan(high)
    half, middle = np.nan_to_num([(high - low) / 2, (high + low) / 2]).astype(np.float32)
    value = middle + x * half
    if not (has_low & has_high).all():
        # Without a bound, the ends of [-1, 1] stand for large values, and not for infinite ones.
        ends = np.array([[-1.0], [1.0]]).repeat(ranges.size, axis=1)
        unbounded = Ranges((ranges.size,), "float32", *[(None,) * ranges.size] * 2)
        z = jnp.clip(jnp.arctanh(jnp.clip(x, -1, 1)), *unbounded.to_env(ends))
        above, below = (np.nan_to_num(bound).astype(np.float32) for bound in (low, high))
        others = jnp.where(has_low, above + jnp.exp(z), jnp.where(has_high, below - jnp.exp(-z), z))
        value = jnp.where(has_low & has_high, value, others)
    largest = np.finfo(np.float32).max
    bounds = np.where([has_low, has_high], [low, high], [[-largest], [largest]])
    value = jnp.clip(value, *bounds.astype(np.float32)).reshape(ranges.shape)
    return value if np.dtype(ranges.dtype).kind == "f" else jnp.round(value).astype(jnp.int32)
