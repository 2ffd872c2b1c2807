"""Value decomposition (Sunehag et al., 2018).

Shapes: B batch, A agents, D actions, V values (1 for the team, or A).
"""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.learners import building, losses, model_checks
from maqac.learners.actor_learner import ActorLearner
from maqac.learners.base import Metrics
from maqac.learners.common_settings import common
from maqac.learners.observations import as_batch, transitions, unbatched
from maqac.learners.updates import (
    LearnerState,
    falling_epsilon,
    first_state,
    follow,
    loss_and_gradients,
    optimizer_of,
    playing,
)
from maqac.networks import ActionValues, heads
from maqac_envs import Env, EnvSpec, Observation, keys
from maqac_envs.hosted.tasks import rivals_in
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch, SequenceBatch

Weights = dict[str, ArrayTree]  # the "actor", which gives the utilities, and QMIX's "critic"


class VDN(ActorLearner, kw_only=True):
    """Double Q-learning of a team's value that is the sum of its agents' utilities.

    Each agent takes its best legal action, which is then the best for the team too. With
    `value_per="agent"` nothing is summed, and every agent learns its own value.
    """

    value_per: str = settings.inherited(ActorLearner, "value_per", default="team")
    tau: float = common("tau", 0.05)
    actor_average: int = common("actor_average", 500)
    sequence_length: int = common("sequence_length", 16)
    final_epsilon: float = common("final_epsilon", 0.05)
    epsilon_updates: float = common("epsilon_updates", 3000.0)
    max_grad_norm: float = common("max_grad_norm", 10.0)
    actor_layer_norm: bool = settings.switch(
        True, "apply LayerNorm to each of the actor's hidden layers but the first"
    )

    _parts: ClassVar[tuple[str, ...]] = ("actor",)  # of the model's parameters

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        if not spec.discrete:
            raise ValueError(
                f"{type(self).__name__} needs discrete actions, and this env's are continuous; "
                "use masac, matd3 or mappo"
            )
        require_one_team(self, spec)
        parts = self._parts
        team, params = building.build(self, key, spec, obs, "", parts=parts, remembering=("actor",))
        if "critic" in params:
            model_checks.require_mixer(team, params["critic"], as_batch(obs))
        return first_state(self, team, params, targets=parts)

    def require_env(self, env: Env) -> None:
        if env.spec.discrete:
            require_no_rivals(self, env)

    def act(
        self, key: Array, state: LearnerState, obs: Observation, *, explore: bool = False
    ) -> Array:
        seen, params = as_batch(obs), playing(state, explore=explore)
        scores = state.team.in_float32().actor(params, seen)["logit"]
        if explore:
            shape = *scores.shape[:-1], scores.shape[-1] + 1
            draws = jax.random.uniform(keys.philox(key), shape, jnp.float32)
            scores = jnp.where(draws[..., :1] < self.epsilon(state.updates), draws[..., 1:], scores)
        return unbatched(_best(scores, seen), obs)

    def epsilon(self, updates: Array) -> Array:
        """Each agent's chance of a random legal action, after so many `updates`."""
        return falling_epsilon(updates, self.final_epsilon, self.epsilon_updates)

    def update(
        self, key: Array, state: LearnerState, batch: Batch | SequenceBatch
    ) -> tuple[LearnerState, Metrics]:
        steps = transitions(batch, self.gamma, self.critic_view)
        target = state.team.target(steps, self.next_value(key, state, steps.next_obs))
        (loss, metrics), gradients = loss_and_gradients(
            self.critic_loss, state.online, state, steps, target
        )
        stepped = {
            part: getattr(state, part).step(x, optimizer_of(self, part, state.updates))
            for part, x in gradients.items()
        }
        state = state.replace(**stepped, updates=state.updates + 1)
        state = follow(state, self.tau, self.actor_average)
        return state, {"critic_loss": loss, **metrics, "epsilon": self.epsilon(state.updates)}

    def next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        """V [B, V]: what the targets make of the actions that the newest weights prefer."""
        action = _best(state.team.actor(state.actor.params, obs)["logit"], obs)
        return self.q(state.targets, state, obs, action)

    def critic_loss(
        self, params: Weights, state: LearnerState, batch: Batch, target: Array
    ) -> tuple[Array, Metrics]:
        """The loss of `params` for the `target` [B, V], and further metrics to log."""
        q, counts = self.q(params, state, batch.obs, batch.action), state.team.counts(batch.obs)
        loss = losses.squared_error(q[None], target, counts)
        return loss, {"q_value": losses.masked_mean(q, counts)}

    def q(self, params: Weights, state: LearnerState, obs: Observation, action: Array) -> Array:
        """Q [B, V] of the joint `action`."""
        values = state.team.actor(params["actor"], obs)["logit"]
        chosen = jnp.take_along_axis(values, action[..., None], axis=-1, mode="clip")[..., 0]
        return self.mix(params, state, obs, jnp.where(obs.active, chosen, 0))

    def mix(self, params: Weights, state: LearnerState, obs: Observation, utility: Array) -> Array:
        """Q [B, V] from each agent's `utility` [B, A], which is 0 for an inactive one."""
        return utility.sum(axis=-1, keepdims=True) if state.team.one_value else utility

    def optimizer(self, part: str, rate: float | Array) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.max_grad_norm)
        return optax.chain(clip, super().optimizer(part, rate))

    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        norm = "LN" if self.actor_layer_norm else None
        return ActionValues(**building.model_options(self, spec, obs), norm_type=norm)


def require_one_team(learner: ActorLearner, spec: EnvSpec) -> None:
    """Raise ValueError if `learner` would learn one value for teams that oppose each other."""
    has_rivals = len(spec.teams) == spec.num_agents and len(set(spec.teams)) > 1
    if has_rivals and building.has_one_value(learner, spec):
        raise ValueError(
            f"{type(learner).__name__} learns one value for all agents, and this env's teams "
            f"oppose each other; use {_for_rivals(spec)}"
        )


def require_no_rivals(learner: ActorLearner, env: Env) -> None:
    """The same for rivals that only the env's rewards show."""
    if building.has_one_value(learner, env.spec) and (pair := rivals_in(env)):
        raise ValueError(
            f"{type(learner).__name__} learns one value for a team, and what {pair[0]} gains, "
            f"{pair[1]} loses; use {_for_rivals(env.spec)}, or if they are one team, give the env "
            "option team_reward=true"
        )


def _for_rivals(spec: EnvSpec) -> str:
    return f"{'vdn with value_per=agent' if spec.discrete else 'maddpg'}, masac or mappo"


def _best(scores: Array, obs: Observation) -> Array:
    """int32 [B, A]: the legal action with the highest score."""
    return heads.Categorical(scores, obs.action_mask).mode()
