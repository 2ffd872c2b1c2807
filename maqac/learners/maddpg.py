"""Multi-agent deep deterministic policy gradient."""

import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.learners import losses
from maqac.learners.actor_critic import ActorCritic, LearnerState, Metrics
from maqac.learners.team import live_dimensions, normal_noise
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree


class MADDPG(ActorCritic, kw_only=True):
    """Deterministic actors that climb one critic, and explore by Gaussian noise."""

    actor_lr: float = settings.inherited(ActorCritic, "actor_lr", default=1e-3)
    tau: float = settings.inherited(ActorCritic, "tau", default=0.02)
    actor_delay: int = settings.inherited(ActorCritic, "actor_delay", default=1)
    twin_critic: bool = settings.inherited(ActorCritic, "twin_critic", default=False)
    exploration_noise: float = settings.real(
        0.2,
        settings.NON_NEGATIVE,
        "standard deviation of the noise that is added to actions, which lie in [-1, 1], to "
        "explore",
    )

    _action_space = "regression"

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        state = super().init(key, spec, obs)
        actor = jax.tree.map(jnp.copy, state.actor.params)
        return state.replace(targets=state.targets | {"actor": actor})

    def _act(self, key: Array, state: LearnerState, obs: Observation, *, explore: bool) -> Array:
        action = state.team.actor(state.actor.params, obs)["action"]
        if explore:
            action = losses.perturbed(action, self.exploration_noise * normal_noise(key, obs))
        return jnp.where(live_dimensions(obs), action, 0)

    def next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        action = self._next_action(key, state, obs)
        return state.team.q(state.targets["critic"], obs, action).min(axis=0)

    def _next_action(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        action: Array = state.team.actor(state.targets["actor"], obs)["action"]
        return action

    def actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        team = state.team
        q = team.q(state.critic.params, obs, team.actor(params, obs)["action"])
        return -losses.masked_mean(q[0], team.counts(obs)), {}
