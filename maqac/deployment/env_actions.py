"""`Interface.to_env_action` in JAX, so that an exported file can answer in the env's own terms."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.hosted.actions import Choices, Ranges
from maqac_envs.hosted.interface import Interface

_TOLERANCE = 1e-3  # the share of a Box that rounding its bounds to 32 bits may cost


def env_actions(interface: Interface, action: Array) -> dict[str, Array]:
    """By output name: each agent's part of `action`, as an element of its space.

    A file computes in 32 bits. Gymnasium takes those for a wider type, but not for a narrower one.
    """
    outputs = {}
    for index, agent in enumerate(interface.agents):
        name = "env_action" if interface.container == "none" else f"env_action.{agent.name}"
        own, dtype = agent.actions, np.dtype(agent.actions.dtype)
        dtype = dtype if dtype.itemsize <= 4 else np.dtype(f"{dtype.kind}4")
        if isinstance(own, Choices):
            values = _chosen(own, action[index])
        else:
            values = own.stretched(action[index, : own.size], _limits(own, dtype), jnp)
        outputs[name] = values.astype(dtype).reshape(own.shape)
    return outputs


def _chosen(choices: Choices, chosen: Array) -> Array:
    numbers = np.arange(choices.size, dtype=np.int32)
    table = np.array(choices.to_env(numbers)).reshape(choices.size, -1)
    _require_room((table == table.astype(np.int32)).all())
    is_chosen = jnp.minimum(chosen, choices.size - 1) == numbers[:, None]
    return jnp.where(is_chosen, table.astype(np.int32), 0).sum(axis=0)


def _limits(ranges: Ranges, dtype: Any) -> Any:
    limits, (low, high) = ranges.limits(np.float32, dtype), ranges.bounds
    is_lost = abs(limits - ranges.bounds) > _TOLERANCE * (high - low)
    _require_room((limits[0] <= limits[1]).all() and not is_lost.any())
    return limits


def _require_room(fits: Any) -> None:
    if not fits:
        raise ValueError(
            "an exported file computes in 32 bits, which cannot hold the bounds of this env's "
            "action space; rescale its actions with a wrapper, or keep the policy with maqac.save"
        )
