"""Multi-agent deep deterministic policy gradient."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.learners import building, losses, model_checks
from maqac.learners.actor_learner import ActorLearner
from maqac.learners.base import Metrics
from maqac.learners.common_settings import common
from maqac.learners.observations import as_batch, live_dimensions, transitions, unbatched
from maqac.learners.updates import (
    LearnerState,
    descend,
    first_state,
    follow,
    improve_actor_if_due,
    playing,
)
from maqac.networks.heads import standard_normal
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch, SequenceBatch


class MADDPG(ActorLearner, kw_only=True):
    """Deterministic actors that climb one critic, and explore by Gaussian noise."""

    actor_lr: float = settings.inherited(ActorLearner, "actor_lr", default=1e-3)
    critic_lr: float = common("critic_lr", 2e-3)
    critic_width: int = common("critic_width", 128)
    critic_depth: int = common("critic_depth", 2)
    critic_layer_norm: bool = common("critic_layer_norm", True)
    critic_sees_agent_state: bool = common("critic_sees_agent_state", False)
    critic_action: str = common("critic_action", "joint")
    critic_bins: int = common("critic_bins", 0)
    value_limit: int = common("value_limit", 0)
    twin_critic: bool = common("twin_critic", False)
    tau: float = common("tau", 0.02)
    actor_delay: int = common("actor_delay", 1)
    actor_average: int = common("actor_average", 0)
    critic_warmup: int = common("critic_warmup", 0)
    sequence_length: int = common("sequence_length", 16)
    exploration_noise: float = settings.real(
        0.2,
        settings.NON_NEGATIVE,
        "standard deviation of the noise that is added to actions, which lie in [-1, 1], to "
        "explore",
    )

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        if spec.discrete:
            raise ValueError(
                f"{type(self).__name__} needs continuous actions, and this env's are discrete; "
                "use masac, qmix or mappo"
            )
        team, params = building.build(self, key, spec, obs, "regression")
        model_checks.require_q(team, params["critic"], as_batch(self.critic_view(obs)))
        state = first_state(self, team, params, targets=("actor", "critic"))
        return state.replace(actor_metrics={"actor_loss": jnp.float32(0)})

    def act(
        self, key: Array, state: LearnerState, obs: Observation, *, explore: bool = False
    ) -> Array:
        seen = as_batch(obs)
        action = state.team.in_float32().actor(playing(state, explore=explore), seen)["action"]
        if explore:
            noise = self.exploration_noise * standard_normal(key, action.shape)
            action = losses.perturbed(action, noise)
        return unbatched(jnp.where(live_dimensions(seen), action, 0), obs)

    def update(
        self, key: Array, state: LearnerState, batch: Batch | SequenceBatch
    ) -> tuple[LearnerState, Metrics]:
        critic_key, actor_key = keys.split(key)
        batch = transitions(batch, self.gamma, self.critic_view)
        state = state.replace(team=state.team.fitted(batch, self.gamma, state.updates))
        target = state.team.target(batch, self.next_value(critic_key, state, batch.next_obs))
        state, of_critic = descend(self, state, "critic", self.critic_loss, state, batch, target)
        state = state.replace(updates=state.updates + 1)
        state, of_actor = improve_actor_if_due(self, actor_key, state, batch)
        return follow(state, self.tau, self.actor_average), of_critic | of_actor

    def next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        """V [B, V] under the target networks, on which the critics' target is built."""
        action = self._next_action(key, state, obs)
        return state.team.q(state.targets["critic"], obs, action).min(axis=0)

    def critic_loss(
        self, params: ArrayTree, state: LearnerState, batch: Batch, target: Array
    ) -> tuple[Array, Metrics]:
        """The loss of the critics' `params` for the `target` [B, V], and further metrics to log."""
        return state.team.q_loss(params, batch, target)

    def improve_actor(
        self, key: Array, state: LearnerState, batch: Batch
    ) -> tuple[LearnerState, Metrics]:
        return descend(self, state, "actor", self.actor_loss_on_batch, key, state, batch)

    def actor_loss_on_batch(
        self, params: ArrayTree, key: Array, state: LearnerState, batch: Batch
    ) -> tuple[Array, Metrics]:
        """Override this for a loss that reads more of the batch than its observations."""
        return self.actor_loss(params, key, state, batch.obs)

    def actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        """The loss of the actor `params` on `obs` [B, ...], and further metrics to log."""
        team = state.team
        q = team.q(state.critic.params, obs, team.actor(params, obs)["action"])
        return -losses.masked_mean(q[0], team.counts(obs)), {}

    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        return building.q_model(self, spec, obs, "regression")

    def _next_action(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        action: Array = state.team.actor(state.targets["actor"], obs)["action"]
        return action
