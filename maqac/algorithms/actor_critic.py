"""What the learners share: their settings, their state and the order of an update."""

import abc
from typing import ClassVar

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.algorithms import losses, model_factory
from maqac.algorithms.base import Algorithm, Trainable
from maqac.algorithms.team import Team, masked
from maqac.networks.precision import PRECISIONS
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.branching import replace_if
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch

Metrics = dict[str, Array]


class LearnerState(flax.struct.PyTreeNode):
    team: Team = flax.struct.field(pytree_node=False)
    actor: Trainable
    critic: Trainable
    targets: dict[str, ArrayTree]  # slow copies of the "critic", and of the "actor" if needed
    updates: Array  # int32 []
    actor_metrics: Metrics  # from the actor's latest step
    log_alpha: Trainable | None = None  # the temperature of a learner that has one
    average: ArrayTree = None  # of the actor's recent weights, if it is kept

    @property
    def params(self) -> dict[str, ArrayTree]:
        """The weights that play, as `model.apply` and `initial_params` take them."""
        actor = self.actor.params if self.average is None else self.average
        return {"params": {"actor": actor, "critic": self.critic.params}}


class ActorCritic(Algorithm, kw_only=True):
    """Decentralised actors and centralised critics.

    An update steps the critics, then on every `actor_delay`-th call the actor against the new
    critics, and then moves the targets. A subclass says how to act and what a state is worth.
    """

    actor_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the actor's Adam rate")
    critic_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the critics' Adam rate")
    tau: float = settings.real(0.05, settings.FRACTION, "how far the targets move per update")
    rate_half_life: float = settings.real(
        0.0, settings.NON_NEGATIVE, "updates until both rates have halved; 0 keeps them fixed"
    )
    actor_average: int = settings.count(
        0, "recent updates whose mean actor plays when not exploring; 0 takes the last", minimum=0
    )
    actor_delay: int = settings.count(2, "critic steps per actor step")
    value_per: str = settings.choice(
        ("auto", "team", "agent"), "whose value is learned: team, agent, or auto to follow the env"
    )
    actor_width: int = settings.count(64, "units in each of the actor's hidden layers")
    actor_depth: int = settings.count(2, "the actor's hidden layers")
    critic_width: int = settings.count(128, "units in each of a critic's hidden layers")
    critic_depth: int = settings.count(2, "each critic's hidden layers")
    twin_critic: bool = settings.switch(True, "train two critics and trust the lower")
    critic_layer_norm: bool = settings.switch(True, "normalise hidden layers after the first")
    share_actor: bool = settings.switch(True, "one actor for all agents, or else one each")
    agent_id: bool = settings.switch(True, "tell the networks which agent they serve")
    critic_action: str = settings.choice(
        ("joint", "own"), "what a critic sees: the joint or own action"
    )
    critic_sees_agent_state: bool = settings.switch(
        False, "give critics the agents' observations beside the global state"
    )
    encoder_width: int = settings.count(
        16, "channels of the convolutions that read images; 0 flattens them", minimum=0
    )
    precision: str = settings.choice(
        PRECISIONS, "what matrix products read in updates: float32, tensorfloat32 or bfloat16"
    )
    critic_warmup: int = settings.count(0, "updates before the actor's first step", minimum=0)
    model: nn.Module | None = flax.struct.field(pytree_node=False, default=None)
    initial_params: ArrayTree = None  # for the model, in place of random ones

    _action_space: ClassVar[str]  # of the ContinuousMAQAC that the learner trains

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        settings.validate(self)
        self._require_actions(spec)
        team = model_factory.make_team(self, spec, obs)
        actor, critic = model_factory.first_params(key, self, team, _as_batch(obs))
        return LearnerState(
            team=team,
            actor=Trainable.create(actor),
            critic=Trainable.create(critic),
            targets={"critic": jax.tree.map(jnp.copy, critic)},  # a buffer is donated only once
            updates=jnp.int32(0),
            actor_metrics={"actor_loss": jnp.float32(0)},
            average=jax.tree.map(jnp.copy, actor) if self.actor_average else None,
        )

    def act(
        self, key: Array, state: LearnerState, obs: Observation, *, explore: bool = False
    ) -> Array:
        state = state.replace(team=state.team.in_float32())
        if not explore and getattr(state, "average", None) is not None:  # BC's state has none
            state = state.replace(actor=state.actor.replace(params=state.average))
        action = self._act(key, state, _as_batch(obs), explore=explore)
        return action.reshape(*obs.active.shape, *action.shape[2:])

    def update(self, key: Array, state: LearnerState, batch: Batch) -> tuple[LearnerState, Metrics]:
        critic_key, actor_key = keys.split(key)
        batch = batch.replace(obs=masked(batch.obs), next_obs=masked(batch.next_obs))
        stepped, metrics = self._critic_step(critic_key, state, batch)

        def actors_part(state: LearnerState) -> dict[str, ArrayTree]:
            return {name: getattr(state, name) for name in ("actor", "log_alpha", "actor_metrics")}

        def with_actor_step() -> dict[str, ArrayTree]:
            return actors_part(self._actor_step(actor_key, stepped, batch.obs))

        if self.actor_delay == 1 and not self.critic_warmup:
            state = stepped.replace(**with_actor_step())
        else:
            due = (stepped.updates % self.actor_delay == 0) & (stepped.updates > self.critic_warmup)
            state = stepped.replace(**replace_if(due, with_actor_step, actors_part(stepped)))
        online = {name: getattr(state, name).params for name in state.targets}
        targets = optax.incremental_update(online, state.targets, self.tau)
        if state.average is not None:
            # Early on the window is a tenth of all updates, so that it keeps up with learning.
            share = 1 / jnp.clip(state.updates / 10, 1, max(self.actor_average, 1))
            average = optax.incremental_update(state.actor.params, state.average, share)
            state = state.replace(average=average)
        return state.replace(targets=targets), metrics | state.actor_metrics

    @abc.abstractmethod
    def _act(self, key: Array, state: LearnerState, obs: Observation, *, explore: bool) -> Array:
        """Actions for `obs` [B, ...]."""

    @abc.abstractmethod
    def _next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        """V [B, V] under the target networks."""

    @abc.abstractmethod
    def _actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        """The loss of the actor `params`, and any further metrics."""

    def _critic_step(
        self, key: Array, state: LearnerState, batch: Batch
    ) -> tuple[LearnerState, Metrics]:
        team = state.team
        target = team.target(batch, self._next_value(key, state, batch.next_obs))
        counts = team.counts(batch.obs)

        def loss(params: ArrayTree) -> tuple[Array, Array]:
            q = team.q(params, batch.obs, batch.action)
            return losses.critic_loss(q, target, counts), losses.masked_mean(q[0], counts)

        (value, mean_q), gradients = jax.value_and_grad(loss, has_aux=True)(state.critic.params)
        critic = state.critic.descend(gradients, self._rate(self.critic_lr, state))
        metrics = {"critic_loss": value, "q_value": mean_q}
        return state.replace(critic=critic, updates=state.updates + 1), metrics

    def _actor_step(self, key: Array, state: LearnerState, obs: Observation) -> LearnerState:
        actor, metrics = self._improved_actor(key, state, obs)
        return state.replace(actor=actor, actor_metrics=metrics)

    def _improved_actor(
        self, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Trainable, Metrics]:
        (value, metrics), gradients = jax.value_and_grad(self._actor_loss, has_aux=True)(
            state.actor.params, key, state, obs
        )
        actor = state.actor.descend(gradients, self._rate(self.actor_lr, state))
        return actor, {"actor_loss": value, **metrics}

    def _rate(self, first: float, state: LearnerState) -> Array:
        """first / (1 + updates / rate_half_life)"""
        half_life = jnp.where(self.rate_half_life > 0, self.rate_half_life, jnp.inf)
        return (first / (1 + state.updates / half_life)).astype(jnp.float32)

    @property
    def _encoder_width(self) -> int:
        return model_factory.encoder_width(self)

    @classmethod
    def _serves(cls, spec: EnvSpec) -> bool:
        return not spec.discrete

    def _require_actions(self, spec: EnvSpec) -> None:
        from maqac.algorithms import ALGORITHMS  # which imports this module

        if not self._serves(spec):
            able = [
                k for k, v in ALGORITHMS.items() if issubclass(v, ActorCritic) and v._serves(spec)
            ]
            raise ValueError(
                f"{type(self).__name__} needs continuous actions, and this env's are discrete; "
                f"use {' or '.join(able)}"
            )


def _as_batch(obs: Observation) -> Observation:
    """`obs`, masked and with exactly one batch axis, which is all that a model must handle."""
    leading = obs.active.ndim - 1
    return masked(jax.tree.map(lambda x: jnp.reshape(x, (-1, *x.shape[leading:])), obs))
