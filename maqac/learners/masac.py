"""Multi-agent soft actor-critic, for continuous and discrete actions."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.learners import heads, losses
from maqac.learners.actor_critic import ActorCritic, LearnerState, Metrics
from maqac.learners.base import Trainable
from maqac.learners.team import Team, live_dimensions, normal_noise
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree

# No density on [-1, 1] has more entropy, so a higher target would raise the temperature for ever.
_REACHABLE = settings.Range("below log 2 = 0.693", lambda x: (x > -math.inf) & (x < math.log(2)))


class SoftActorCritic(ActorCritic, kw_only=True):
    """Stochastic actors that maximise Q plus entropy, with a learned temperature."""

    temperature_lr: float = settings.real(
        2e-3,
        settings.NON_NEGATIVE,
        "the learning rate of the temperature, which is the weight of the entropy bonus; 0 keeps "
        "the temperature fixed",
    )
    initial_temperature: float = settings.real(
        0.1, settings.POSITIVE, "the weight of the entropy bonus when training starts"
    )
    target_entropy_per_dim: float = settings.real(
        -0.5,
        _REACHABLE,
        "for continuous actions: the entropy that the temperature steers the policy to, for each "
        "action dimension; higher explores more",
    )
    target_entropy_fraction: float = settings.real(
        0.3,
        settings.UNIT,
        "for discrete actions: the entropy that the temperature steers the policy to, from 0 for a "
        "deterministic policy to 1 for a uniform one",
    )

    _action_space = "reparameterization"

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        state = super().init(key, spec, obs)
        temperature = jnp.asarray(self.initial_temperature, jnp.float32)
        metrics = {"entropy": jnp.float32(0), "temperature": temperature.copy()}
        return state.replace(
            log_alpha=Trainable.create(jnp.log(temperature)),
            actor_metrics=state.actor_metrics | metrics,
        )

    def _act(self, key: Array, state: LearnerState, obs: Observation, *, explore: bool) -> Array:
        policy = state.team.policy(state.actor.params, obs)
        return policy.action(policy.draw(key, explore=explore))

    def next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        return self._soft_value(state.actor.params, state.targets["critic"], key, state, obs)[0]

    def actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        value, log_prob = self._soft_value(params, state.critic.params, key, state, obs)
        entropy = -losses.masked_mean(log_prob, obs.active)
        return -losses.masked_mean(value, state.team.counts(obs)), {"entropy": entropy}

    def _actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        loss, metrics = self.actor_loss(params, key, state, obs)
        if "entropy" not in metrics:  # a subclass left it out, and the temperature follows it
            metrics = metrics | SoftActorCritic.actor_loss(self, params, key, state, obs)[1]
        return loss, metrics

    def _actor_step(self, key: Array, state: LearnerState, obs: Observation) -> LearnerState:
        state = super()._actor_step(key, state, obs)
        assert state.log_alpha is not None
        target = losses.masked_mean(self._target_entropy(state.team.spec, obs), obs.active)
        gradient = jax.grad(losses.temperature_loss)(
            state.log_alpha.params, state.actor_metrics["entropy"], target
        )
        log_alpha = state.log_alpha.descend(gradient, self.temperature_lr)
        metrics = state.actor_metrics | {"temperature": jnp.exp(log_alpha.params)}
        return state.replace(log_alpha=log_alpha, actor_metrics=metrics)

    def _soft_value(
        self, actor: ArrayTree, critic: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Array]:
        """V [B, V] under these parameters, and each agent's log probability [B, A]."""
        team = state.team
        if team.spec.discrete:
            q, log_prob = expected_q(team, actor, critic, key, obs)
            return losses.soft_value(q, team.mix(log_prob, obs), alpha(state)), log_prob
        mu, sigma = team.actor(actor, obs)["logit"]
        action, log_prob = losses.squashed_gaussian(
            mu, jnp.log(sigma), normal_noise(key, obs), live_dimensions(obs)
        )
        q = team.critic(critic, obs, action)
        # Each of the critic's outputs earns the entropy of the agents that it answers for.
        earned = log_prob.sum(axis=-1, keepdims=True) if q.shape[-1] == 1 else log_prob
        return losses.soft_value(team.mix(q, obs), team.mix(earned, obs), alpha(state)), log_prob

    def _target_entropy(self, spec: EnvSpec, obs: Observation) -> Array:
        """[B, A]"""
        legal = obs.action_mask.sum(axis=-1, dtype=jnp.float32)
        if spec.discrete:
            return self.target_entropy_fraction * jnp.log(jnp.maximum(legal, 1))
        return self.target_entropy_per_dim * legal

    @classmethod
    def _serves(cls, spec: EnvSpec) -> bool:
        return True


class MASAC(SoftActorCritic, kw_only=True):
    """Soft actor-critic with decentralised actors and centralised critics.

    With discrete actions, each agent's value is an exact expectation over its own legal actions.
    """


def expected_q(
    team: Team, actor: ArrayTree, critic: ArrayTree, key: Array, obs: Observation
) -> tuple[Array, Array]:
    """Q [C or 1, B, V] and log probabilities [B, A], as means over each agent's discrete actions.

    The other agents' actions are drawn.
    """
    logit = team.actor(actor, obs)["logit"]
    probability, log_prob = losses.masked_categorical(logit, obs.action_mask)
    q = team.critic(critic, obs, heads.Categorical(logit, obs.action_mask).draw(key))
    # Twins may split a team's value among its agents differently, so they compare as wholes.
    q = q if team.one_value else q.min(axis=0, keepdims=True)
    return team.mix((probability * q).sum(axis=-1), obs), log_prob


def alpha(state: LearnerState) -> Array:
    """The temperature."""
    assert state.log_alpha is not None
    return jnp.exp(state.log_alpha.params)
