"""From observations to the flat, masked vectors that the networks take."""

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs import Observation
from maqac_envs.types import ArrayTree


def actor_features(obs: Observation) -> Array:
    """[..., A, F]: each agent's own state, zeroed while it is inactive, and its one-hot id."""
    features = _flatten(obs.agent_state, obs.active.ndim)
    return _with_ids(jnp.where(obs.active[..., None], features, 0))


def critic_features(obs: Observation, num_values: int) -> Array:
    """[..., V, F]: all the global state for the team's value, or each agent's part with its id."""
    features = _flatten(obs.global_state, obs.active.ndim)
    if features.shape[-2] > 1:
        features = jnp.where(obs.active[..., None], features, 0)
    if num_values == 1:
        return features.reshape(*features.shape[:-2], 1, -1)
    return _with_ids(jnp.broadcast_to(features, (*obs.active.shape, features.shape[-1])))


def _flatten(tree: ArrayTree, leading_axes: int) -> Array:
    leaves = [x.reshape(*x.shape[:leading_axes], -1) for x in jax.tree.leaves(tree)]
    return jnp.concatenate(leaves, axis=-1, dtype=jnp.float32)


def _with_ids(features: Array) -> Array:
    agents = features.shape[-2]
    ids = jnp.broadcast_to(jnp.eye(agents, dtype=features.dtype), (*features.shape[:-1], agents))
    return jnp.concatenate([features, ids], axis=-1)
