"""Remember whether an env or its policy was the first to give a number that is not finite.

Each soon spreads such numbers to the other, so afterwards nothing else tells which it was.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_rollout.types import Row

# In the order in which they come about, and counted from 1.
_CULPRITS = (
    "an observation (obs.agent_state)",
    "an observation (obs.global_state)",
    "a reward",
    None,  # the policy's action
)


def none(num_envs: int) -> Array:
    """int32 [E, 2]: each env's culprit, or 0, and the step of the episode at which it erred."""
    return jnp.zeros((num_envs, 2), jnp.int32)


def noted(fault: Array, row: Row) -> Array:
    """One env's `fault` after `row`. What an absent agent sees or does is not read."""
    timestep, obs = row.timestep, row.timestep.obs
    earned = jnp.full_like(obs.active, timestep.step > 0)  # by the dead too, in a team
    counts = obs.active if row.action.ndim == 1 else obs.active[:, None] & obs.action_mask
    found = jnp.stack(
        [
            _is_broken(obs.agent_state, obs.active),
            _is_broken(obs.global_state, obs.active),
            _is_broken(timestep.reward, earned),
            (counts & ~jnp.isfinite(row.action)).any(),
        ]
    )
    new = jnp.stack([found.argmax() + 1, timestep.step]).astype(jnp.int32)
    return jnp.where((fault[0] == 0) & found.any(), new, fault)


def blame(faults: Any) -> str | None:
    """What one of the envs with these `faults` [E, 2] did wrong, though its actions were sound."""
    for culprit, step in np.asarray(faults).tolist():
        if culprit and (what := _CULPRITS[culprit - 1]):
            when = f"at step {step:,} of an episode" if step else "at a reset"
            return f"env gave {what} that is non-finite {when}"
    return None


def _is_broken(tree: Any, counts: Array) -> Array:
    """Of leaves [A, ...] or [1, ...], for the agents [A] that `counts`."""
    broken = jnp.array(False)
    for x in jax.tree.leaves(tree):
        if jnp.issubdtype(x.dtype, jnp.floating):
            broken |= (counts & ~jnp.isfinite(x).reshape(len(x), -1).all(axis=1)).any()
    return broken
