"""Random legal actions."""

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs import keys
from maqac_envs.types import EnvSpec, Observation


def random_action(key: Array, spec: EnvSpec, obs: Observation) -> Array:
    """A uniform draw from the legal choices, or from [-1, 1] in the real dimensions."""
    key, mask = keys.philox(key), obs.action_mask
    if spec.discrete:
        return jax.random.categorical(key, jnp.where(mask, 0.0, -jnp.inf)).astype(jnp.int32)
    return jnp.where(mask, jax.random.uniform(key, mask.shape, jnp.float32, -1, 1), 0)
