"""How a learner calls its model, and which agents each learned value answers for.

Shapes: C critics, B batch, A agents, D actions, V values (1 for the team, or A).
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from maqac.algorithms import losses
from maqac.networks.models import MAQAC
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch


@dataclasses.dataclass(frozen=True)
class Team:
    """The static part of a learner's state. Its methods expect `masked` observations."""

    model: nn.Module
    spec: EnvSpec
    one_value: bool

    def in_float32(self) -> "Team":
        """For acting, so that a policy is the same function on every device."""
        if isinstance(self.model, MAQAC) and self.model.precision != "float32":
            return dataclasses.replace(self, model=self.model.clone(precision="float32"))
        return self

    def data(self, obs: Observation, action: Array | None = None) -> dict[str, Any]:
        """The argument of the model. An action that does not count is 0, or -1 if discrete."""
        data: dict[str, Any] = {"obs": dict(vars(obs))}
        if action is None:
            return data
        if self.spec.discrete:
            return data | {"action": jnp.where(obs.active, action, -1)}
        action = jnp.where(live_dimensions(obs), action, 0)
        # An agent with a value of its own pursues it through its own action alone.
        others = action if self.one_value else jax.lax.stop_gradient(action)
        return data | {"action": action, "other_action": others}

    def actor(self, params: ArrayTree, obs: Observation) -> Any:
        """The actor's outputs for `obs` [B, ...]."""
        return self.model.apply({"params": {"actor": params}}, self.data(obs), mode="compute_actor")

    def critic(self, params: ArrayTree, obs: Observation, action: Array) -> Array:
        """Q [C, B, A, D] if discrete, else [C, B, A] or [C, B, 1]."""
        outputs: Any = self.model.apply(
            {"params": {"critic": params}}, self.data(obs, action), mode="compute_critic"
        )
        q: Array = outputs["q_value"]
        return q if q.ndim == (4 if self.spec.discrete else 3) else q[None]

    def q(self, params: ArrayTree, obs: Observation, action: Array) -> Array:
        """Q [C, B, V] of the joint action."""
        q = self.critic(params, obs, action)
        if self.spec.discrete:
            q = q.sum(axis=-1, where=jax.nn.one_hot(action, q.shape[-1], dtype=bool))
        return self.mix(q, obs)

    def mix(self, x: Array, obs: Observation) -> Array:
        """[..., B, A] to [..., B, V]: the team's value is the mean of its active agents'."""
        return _active_mean(x, obs) if self.one_value and x.shape[-1] > 1 else x

    def counts(self, obs: Observation) -> Array:
        """bool [B, V]: the values that answer for an active agent."""
        return obs.active.any(axis=-1, keepdims=True) if self.one_value else obs.active

    def target(self, batch: Batch, next_value: Array) -> Array:
        """The critics' target [B, V]."""
        reward, discount, after = batch.reward, batch.discount, batch.next_obs
        if self.one_value and self.spec.shared_reward:
            reward, discount = (_active_mean(x, batch.obs) for x in (reward, discount))
        elif self.one_value:
            reward = jnp.where(batch.obs.active, reward, 0).mean(-1, keepdims=True)
            discount = jnp.where(batch.obs.active | after.active, discount, 0).max(
                -1, keepdims=True
            )
        # No loss trains the value of an inactive agent, so none may be built on it. One that
        # shares the reward is still owed what its teammates go on to earn.
        heritage = _active_mean(next_value, after) if self.spec.shared_reward else 0
        next_value = jnp.where(self.counts(after), next_value, heritage)
        return losses.td_target(reward, discount, next_value)


def masked(obs: Observation) -> Observation:
    """`obs` with zeros for inactive agents, among whom are those with no legal action."""
    active = obs.active & obs.action_mask.any(axis=-1)

    def zeroed(x: Array) -> Array:
        if x.shape[: active.ndim] != active.shape:  # shared by all agents
            return x
        return jnp.where(
            jnp.expand_dims(active, range(active.ndim, x.ndim)), x, jnp.zeros((), x.dtype)
        )

    agent_state, global_state = jax.tree.map(zeroed, (obs.agent_state, obs.global_state))
    return Observation(agent_state, global_state, obs.action_mask, active)


def live_dimensions(obs: Observation) -> Array:
    """bool [..., A, D]: the continuous dimensions that are real and belong to an active agent."""
    return obs.action_mask & obs.active[..., None]


def normal_noise(key: Array, obs: Observation) -> Array:
    """A standard normal draw for each action dimension."""
    flat = jax.random.normal(keys.quick(key), (obs.action_mask.size,), jnp.float32)
    return flat.reshape(obs.action_mask.shape)


def _active_mean(x: Array, obs: Observation) -> Array:
    count = obs.active.sum(axis=-1, keepdims=True, dtype=x.dtype)
    return jnp.where(obs.active, x, 0).sum(axis=-1, keepdims=True) / jnp.maximum(count, 1)
