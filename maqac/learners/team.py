"""How a learner calls its model, and which agents each learned value answers for.

Shapes: C critics, B batch, A agents, D actions, V values (1 for the team, or A).
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from maqac.learners import heads, losses
from maqac.learners.observations import InSequence, Remembering, Runs, fields, merged
from maqac.learners.observations import masked as masked
from maqac.networks.memory import Memory
from maqac.networks.models import MAQAC, ContinuousMAQAC
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch


@dataclasses.dataclass(frozen=True)
class Team:
    """The static part of a learner's state. Its methods expect `masked` observations."""

    model: nn.Module
    spec: EnvSpec
    one_value: bool
    memory_width: int = 0  # above 0, each part's parameters have its memory's under "memory"
    # The shapes of the observation that `init` was given, with which a policy can be stored.
    example: Observation | None = dataclasses.field(default=None, compare=False, repr=False)

    def in_float32(self) -> "Team":
        """For acting, so that a policy is the same function on every device."""
        if isinstance(self.model, MAQAC) and self.model.precision != "float32":
            return dataclasses.replace(self, model=self.model.clone(precision="float32"))
        return self

    def data(self, obs: Observation, action: Array | None = None) -> dict[str, Any]:
        """The argument of the model. An action that does not count is 0, or -1 if discrete."""
        data: dict[str, Any] = {"obs": fields(obs)}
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
        return self._outputs("actor", params, obs)

    def policy(self, params: ArrayTree, obs: Observation) -> heads.Categorical | heads.TanhGaussian:
        """The distribution of actions that a stochastic actor gives."""
        if (logit := self.actor(params, obs).get("logit")) is None:
            raise ValueError('this actor is deterministic; use team.actor(params, obs)["action"]')
        if self.spec.discrete:
            return heads.Categorical(logit, obs.action_mask)
        return heads.TanhGaussian(logit[0], logit[1], live_dimensions(obs))

    def value(self, params: ArrayTree, obs: Observation) -> Array:
        """V [B, V], from a critic of states."""
        return self.mix(self._outputs("critic", params, obs)["value"], obs)

    def critic(self, params: ArrayTree, obs: Observation, action: Array) -> Array:
        """Q [C, B, A, D] if discrete, else [C, B, A] or [C, B, 1]."""
        q: Array = self._outputs("critic", params, obs, action)["q_value"]
        return q if q.ndim == (4 if self.spec.discrete else 3) else q[None]

    def q(self, params: ArrayTree, obs: Observation, action: Array) -> Array:
        """Q [C, B, V] of the joint action."""
        q = self.critic(params, obs, action)
        if self.spec.discrete:
            q = q.sum(axis=-1, where=jax.nn.one_hot(action, q.shape[-1], dtype=bool))
        return self.mix(q, obs)

    @property
    def bin_values(self) -> Array | None:
        """[K]: the values over which the critics give a distribution, if they do."""
        if isinstance(self.model, ContinuousMAQAC) and self.model.critic_bins:
            return self.model.bin_values()
        return None

    def q_logit(self, params: ArrayTree, obs: Observation, action: Array) -> Array:
        """[C, B, A or 1, K]: the logits of the `bin_values`."""
        logit: Array = self._outputs("critic", params, obs, action)["q_logit"]
        return logit if logit.ndim == 4 else logit[None]

    def mixed(self, params: ArrayTree, obs: Observation, utility: Array) -> Array:
        """Q [B, 1], from a critic that mixes the agents' `utility` [B, A]. It has no memory."""
        data = self.data(obs) | {"utility": utility}
        outputs: Any = self.model.apply({"params": {"critic": params}}, data, mode="compute_critic")
        q: Array = outputs["q_value"]
        return q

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

    def memory(self, part: str) -> Memory:
        """The module with which the "actor" or the "critic" remembers."""
        model = self.model
        if not isinstance(model, MAQAC):
            raise ValueError(
                f"memory needs one of the models in maqac.networks, not a {type(model).__name__}; "
                "for a memory of your own, write the learner's initial_memory and step"
            )
        shared = part == "critic" or model.share_actor
        names = [
            "agent_id",
            "encoder_width",
            "precision",
            "entities",
            "global_entities",
            "entity_width",
        ]
        return Memory(self.memory_width, part, shared, **{x: getattr(model, x) for x in names})

    def remember(self, params: ArrayTree, obs: Observation, part: str = "actor") -> Array:
        """The memory [B, A, H] after `obs`. A plain observation is the first of its episode."""
        before = obs.memory if isinstance(obs, Remembering) and part == "actor" else None
        seen = jax.tree.map(lambda x: x[None], Observation(**fields(obs)))
        first = jnp.zeros(seen.active.shape[:-1], bool)
        return self._replayed(part, params, Runs(seen, first, before, 0))[0]

    def _outputs(
        self, part: str, params: ArrayTree, obs: Observation, action: Array | None = None
    ) -> Any:
        data = self.data(obs, action)
        if self.memory_width:
            data[f"{part}_memory"] = self._memory_at(part, params, obs)
            params = {name: x for name, x in params.items() if name != "memory"}
        return self.model.apply({"params": {part: params}}, data, mode=f"compute_{part}")

    def _memory_at(self, part: str, params: ArrayTree, obs: Observation) -> Array:
        if isinstance(obs, InSequence):
            memories = merged(self._replayed(part, params, obs.runs))
            return memories if obs.index is None else memories[obs.index]
        if isinstance(obs, Remembering) and part == "actor":
            return obs.memory
        return self.remember(params, obs, part)

    def _replayed(self, part: str, params: ArrayTree, runs: Runs) -> Array:
        """The memory after each row past the burn-in, through which no gradient flows.

        Acting keeps no memory of the critic's, so that one starts from zeros.
        """

        def over(rows: slice, params: ArrayTree, memory: Array | None) -> Any:
            obs, first = jax.tree.map(lambda x: x[rows], (runs.obs, runs.first))
            return self.memory(part).apply({"params": params["memory"]}, obs, first, memory)

        memory = runs.memory if part == "actor" else None
        if runs.burn_in:
            memory = over(slice(runs.burn_in), jax.lax.stop_gradient(params), memory)[-1]
        memories: Array = over(slice(runs.burn_in, None), params, memory)
        return memories


def live_dimensions(obs: Observation) -> Array:
    """bool [..., A, D]: the continuous dimensions that are real and belong to an active agent."""
    return obs.action_mask & obs.active[..., None]


def normal_noise(key: Array, obs: Observation) -> Array:
    """A standard normal draw for each action dimension."""
    return heads.standard_normal(key, obs.action_mask.shape)


def _active_mean(x: Array, obs: Observation) -> Array:
    count = obs.active.sum(axis=-1, keepdims=True, dtype=x.dtype)
    return jnp.where(obs.active, x, 0).sum(axis=-1, keepdims=True) / jnp.maximum(count, 1)
