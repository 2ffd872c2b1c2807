"""Value decomposition. Shapes: B batch, A agents, D actions, V values (1 for the team, or A)."""

from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.experience import Experience, Sequences, Transitions
from maqac.learners import heads, losses, model_checks
from maqac.learners.actor_critic import ActorCritic
from maqac.learners.actor_learner import ActorLearner
from maqac.learners.base import Metrics, Trainable, adam
from maqac.learners.observations import as_batch, masked, transitions
from maqac.learners.team import Team
from maqac.networks import ActionValues
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch, SequenceBatch

Weights = dict[str, ArrayTree]  # the "actor", which gives the utilities, and QMIX's "critic"


class ValueState(flax.struct.PyTreeNode):
    team: Team = flax.struct.field(pytree_node=False)
    actor: Trainable
    critic: Trainable | None  # the mixer, if it has weights
    targets: Weights  # slow copies
    updates: Array  # int32 []
    average: ArrayTree = None  # of the actor's recent weights, if it is kept

    @property
    def params(self) -> dict[str, Weights]:
        """The weights that play, as `model.apply` and `initial_params` take them."""
        actor = self.actor.params if self.average is None else self.average
        return {"params": self.online | {"actor": actor}}

    @property
    def online(self) -> Weights:
        mixer = {} if self.critic is None else {"critic": self.critic.params}
        return {"actor": self.actor.params, **mixer}


class VDN(ActorLearner, kw_only=True):
    """Double Q-learning of a team's value that is the sum of its agents' utilities.

    Each agent takes its best legal action, which is then the best for the team too. With
    `value_per="agent"` nothing is summed, and every agent learns its own value.
    """

    value_per: str = settings.inherited(ActorLearner, "value_per", default="team")
    tau: float = settings.inherited(ActorCritic, "tau", default=0.05)
    actor_average: int = settings.inherited(ActorCritic, "actor_average", default=500)
    sequence_length: int = settings.inherited(ActorCritic, "sequence_length", default=16)
    actor_layer_norm: bool = settings.switch(
        True, "apply LayerNorm to each of the actor's hidden layers but the first"
    )
    final_epsilon: float = settings.real(
        0.05,
        settings.UNIT,
        "the value at which epsilon stops falling; epsilon is an agent's chance of taking a random "
        "legal action in training",
    )
    epsilon_updates: float = settings.real(
        3000.0,
        settings.NON_NEGATIVE,
        "over how many updates epsilon falls linearly from 1 to --final-epsilon",
    )
    max_grad_norm: float = settings.real(
        10.0, settings.POSITIVE, "scale a network's gradient down if its norm is above this"
    )

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> ValueState:
        settings.validate(self)
        name = type(self).__name__
        if not spec.discrete:
            raise ValueError(
                f"{name} needs discrete actions, and this env's are continuous; "
                "use masac, matd3 or mappo"
            )
        has_rivals = len(spec.teams) == spec.num_agents and len(set(spec.teams)) > 1
        if has_rivals and self._has_one_value(spec):
            raise ValueError(
                f"{name} learns one value for all agents, and this env's teams oppose each other; "
                "use vdn with value_per=agent, masac or mappo"
            )
        team = self._team(spec, obs, obs)
        actor, mixer = self._first_params(key, team, obs)
        model_checks.require_actor(self, team, "discrete", actor, as_batch(obs))
        critic = None
        if mixer is not None:
            model_checks.require_mixer(team, mixer, as_batch(obs))
            critic = self._trainable("critic", mixer)
        state = ValueState(team, self._trainable("actor", actor), critic, {}, jnp.int32(0))
        average = actor if self.actor_average else None
        targets, average = jax.tree.map(jnp.copy, (state.online, average))  # donated only once
        return state.replace(targets=targets, average=average)

    def act(
        self, key: Array, state: ValueState, obs: Observation, *, explore: bool = False
    ) -> Array:
        seen, params = as_batch(obs), self._playing(state, explore=explore)
        scores = state.team.in_float32().actor(params, seen)["logit"]
        if explore:
            shape = *scores.shape[:-1], scores.shape[-1] + 1
            draws = jax.random.uniform(keys.philox(key), shape, jnp.float32)
            scores = jnp.where(draws[..., :1] < self.epsilon(state.updates), draws[..., 1:], scores)
        return _best(scores, seen).reshape(obs.active.shape)

    def epsilon(self, updates: Array) -> Array:
        """Each agent's chance of a random legal action, after so many `updates`."""
        left = jnp.maximum(self.epsilon_updates - updates, 0) / jnp.maximum(self.epsilon_updates, 1)
        return (self.final_epsilon + (1 - self.final_epsilon) * left).astype(jnp.float32)

    def experience(self) -> Experience:
        if self.memory == "none":
            return Transitions()
        return Sequences(self.sequence_length, self.burn_in)

    def update(
        self, key: Array, state: ValueState, batch: Batch | SequenceBatch
    ) -> tuple[ValueState, Metrics]:
        if isinstance(batch, SequenceBatch):
            steps = transitions(batch, self.gamma)
        else:
            steps = batch.replace(obs=masked(batch.obs), next_obs=masked(batch.next_obs))
        target = state.team.target(steps, self.next_value(key, state, steps.next_obs))
        (loss, metrics), gradients = jax.value_and_grad(self.critic_loss, has_aux=True)(
            state.online, state, steps, target
        )
        parts = {part: self._stepped(part, state, gradients[part]) for part in gradients}
        state = state.replace(**parts, updates=state.updates + 1)
        state = state.replace(
            targets=optax.incremental_update(state.online, state.targets, self.tau),
            average=self._averaged(state, self.actor_average),
        )
        return state, {"critic_loss": loss, **metrics, "epsilon": self.epsilon(state.updates)}

    def next_value(self, key: Array, state: ValueState, obs: Observation) -> Array:
        """V [B, V]: what the targets make of the actions that the newest weights prefer."""
        action = _best(state.team.actor(state.actor.params, obs)["logit"], obs)
        return self.q(state.targets, state, obs, action)

    def critic_loss(
        self, params: Weights, state: ValueState, batch: Batch, target: Array
    ) -> tuple[Array, Metrics]:
        """The loss of `params` for the `target` [B, V], and further metrics to log."""
        q, counts = self.q(params, state, batch.obs, batch.action), state.team.counts(batch.obs)
        loss = losses.critic_loss(q[None], target, counts)
        return loss, {"q_value": losses.masked_mean(q, counts)}

    def q(self, params: Weights, state: ValueState, obs: Observation, action: Array) -> Array:
        """Q [B, V] of the joint `action`."""
        values = state.team.actor(params["actor"], obs)["logit"]
        chosen = jnp.take_along_axis(values, action[..., None], axis=-1, mode="clip")[..., 0]
        return self.mix(params, state, obs, jnp.where(obs.active, chosen, 0))

    def mix(self, params: Weights, state: ValueState, obs: Observation, utility: Array) -> Array:
        """Q [B, V] from each agent's `utility` [B, A], which is 0 for an inactive one."""
        return utility.sum(axis=-1, keepdims=True) if state.team.one_value else utility

    def optimizer(self, part: str, rate: float | Array) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), adam(rate))

    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        return ActionValues(**self._model_options(spec, obs))

    def _model_options(self, spec: EnvSpec, obs: Observation) -> dict[str, Any]:
        norm = "LN" if self.actor_layer_norm else None
        return super()._model_options(spec, obs) | {"norm_type": norm}


def _best(scores: Array, obs: Observation) -> Array:
    """int32 [B, A]: the legal action with the highest score."""
    return heads.Categorical(scores, obs.action_mask).mode()
