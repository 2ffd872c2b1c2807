"""Multi-agent soft actor-critic, for continuous actions."""

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.algorithms import losses
from maqac.algorithms.base import Algorithm, Trainable
from maqac.networks.features import actor_features, critic_features
from maqac.networks.modules import GaussianActor, TwinCritic
from maqac_envs import EnvSpec, Observation
from maqac_envs.branching import replace_if
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch


class MASACState(flax.struct.PyTreeNode):
    actor: Trainable
    critic: Trainable
    target_critic: ArrayTree
    log_alpha: Trainable
    updates: Array  # int32 []
    actor_metrics: dict[str, Array]  # from the actor's latest step
    # V: 1 if the team shares its reward, else one value per agent.
    num_values: int = flax.struct.field(pytree_node=False)


class MASAC(Algorithm, kw_only=True):
    """Decentralised actors, twin critics on the global state and joint action, learned temperature.

    The agents share one actor, which is told their id. A value answers for the whole team or for
    one agent: it earns the entropy of, and sends gradients to, just those that it answers for.
    """

    actor_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the actor's Adam rate")
    critic_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the critics' Adam rate")
    temperature_lr: float = settings.real(
        2e-3, settings.NON_NEGATIVE, "the temperature's Adam rate; 0 keeps it fixed"
    )
    tau: float = settings.real(
        0.05, settings.FRACTION, "how far the target critics move per update"
    )
    initial_temperature: float = settings.real(0.1, settings.POSITIVE, "the first entropy weight")
    target_entropy_per_dim: float = settings.real(
        -0.5, settings.FINITE, "the entropy to aim for, per action dimension"
    )
    actor_delay: int = settings.count(2, "critic steps per actor step")
    actor_hidden_sizes: tuple[int, ...] = settings.widths((64, 64), "the actor's layers")
    critic_hidden_sizes: tuple[int, ...] = settings.widths((128, 128), "each critic's layers")

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> MASACState:
        settings.validate(self)
        if spec.discrete:
            raise ValueError("MASAC needs continuous actions, and this env's are discrete")
        num_values = 1 if spec.shared_reward else spec.num_agents
        actor_key, critic_key = jax.random.split(key)
        actor = GaussianActor(self.actor_hidden_sizes, spec.action_size).init(
            actor_key, actor_features(obs)
        )
        joint_action = jnp.zeros((num_values, spec.num_agents * spec.action_size), jnp.float32)
        critic = TwinCritic(self.critic_hidden_sizes).init(
            critic_key, critic_features(obs, num_values), joint_action
        )
        return MASACState(
            actor=Trainable.create(actor),
            critic=Trainable.create(critic),
            target_critic=jax.tree.map(jnp.copy, critic),  # one buffer cannot be donated twice
            log_alpha=Trainable.create(jnp.log(jnp.float32(self.initial_temperature))),
            updates=jnp.int32(0),
            actor_metrics={"actor_loss": jnp.float32(0), "entropy": jnp.float32(0)},
            num_values=num_values,
        )

    def act(
        self, key: Array, state: MASACState, obs: Observation, *, explore: bool = False
    ) -> Array:
        noise = _noise(key, obs) if explore else jnp.zeros(obs.action_mask.shape, jnp.float32)
        return self._sample(state.actor.params, obs, noise)[0]

    def update(
        self, key: Array, state: MASACState, batch: Batch
    ) -> tuple[MASACState, dict[str, Array]]:
        critic_key, actor_key = jax.random.split(key)
        alpha = jnp.exp(state.log_alpha.params)
        stepped, metrics = self._critic_step(critic_key, state, batch, alpha)
        updates = state.updates + 1
        actor, log_alpha, actor_metrics = replace_if(
            updates % self.actor_delay == 0,
            lambda: self._actor_step(actor_key, stepped, batch.obs, alpha),
            (state.actor, state.log_alpha, state.actor_metrics),
        )
        state = stepped.replace(
            actor=actor, log_alpha=log_alpha, actor_metrics=actor_metrics, updates=updates
        )
        return state, {**metrics, **actor_metrics, "temperature": alpha}

    def _critic_step(
        self, key: Array, state: MASACState, batch: Batch, alpha: Array
    ) -> tuple[MASACState, dict[str, Array]]:
        values, next_obs = state.num_values, batch.next_obs
        next_action, log_prob = self._sample(state.actor.params, next_obs, _noise(key, next_obs))
        next_q = self._q(state.target_critic, next_obs, next_action, values)
        next_value = losses.soft_value(next_q, _per_value(log_prob, values), alpha)
        target = losses.td_target(batch.reward[:, :values], batch.discount[:, :values], next_value)
        counts = _per_value(batch.obs.active, values) > 0

        def loss(params: ArrayTree) -> tuple[Array, Array]:
            q = self._q(params, batch.obs, batch.action, values)
            return losses.critic_loss(q, target, counts), losses.masked_mean(q[0], counts)

        (value, mean_q), gradients = jax.value_and_grad(loss, has_aux=True)(state.critic.params)
        critic = state.critic.descend(gradients, self.critic_lr)
        target_critic = optax.incremental_update(critic.params, state.target_critic, self.tau)
        metrics = {"critic_loss": value, "q_value": mean_q}
        return state.replace(critic=critic, target_critic=target_critic), metrics

    def _actor_step(
        self, key: Array, state: MASACState, obs: Observation, alpha: Array
    ) -> tuple[Trainable, Trainable, dict[str, Array]]:
        values = state.num_values
        counts = _per_value(obs.active, values) > 0

        def loss(params: ArrayTree) -> tuple[Array, Array]:
            action, log_prob = self._sample(params, obs, _noise(key, obs))
            q = self._q(state.critic.params, obs, action, values)
            value = losses.soft_value(q, _per_value(log_prob, values), alpha)
            return -losses.masked_mean(value, counts), -losses.masked_mean(log_prob, obs.active)

        (value, entropy), gradients = jax.value_and_grad(loss, has_aux=True)(state.actor.params)
        dimensions = losses.masked_mean(obs.action_mask.sum(-1, dtype=jnp.float32), obs.active)
        alpha_gradient = jax.grad(losses.temperature_loss)(
            state.log_alpha.params, entropy, self.target_entropy_per_dim * dimensions
        )
        return (
            state.actor.descend(gradients, self.actor_lr),
            state.log_alpha.descend(alpha_gradient, self.temperature_lr),
            {"actor_loss": value, "entropy": entropy},
        )

    def _sample(self, params: ArrayTree, obs: Observation, noise: Array) -> tuple[Array, Array]:
        """Actions [..., A, D] and their log densities [..., A]; both 0 for an inactive agent."""
        actor = GaussianActor(self.actor_hidden_sizes, obs.action_mask.shape[-1])
        mu, log_sigma = actor.bind(params)(actor_features(obs))
        return losses.squashed_gaussian(mu, log_sigma, noise, _live_dimensions(obs))

    def _q(self, params: ArrayTree, obs: Observation, action: Array, values: int) -> Array:
        """Q [2, B, V] of the joint action [B, A, D]."""
        action = jnp.where(_live_dimensions(obs), action, 0)[:, None]
        features = critic_features(obs, values)
        if values > 1:
            # Agent i pursues its own value, so value i passes gradients to action i alone.
            own = jnp.eye(values, dtype=bool)[:, :, None]
            action = jnp.where(own, action, jax.lax.stop_gradient(action))
        critic = TwinCritic(self.critic_hidden_sizes)
        return critic.bind(params)(features, action.reshape(*features.shape[:-1], -1))


def _noise(key: Array, obs: Observation) -> Array:
    return jax.random.normal(key, obs.action_mask.shape, jnp.float32)


def _live_dimensions(obs: Observation) -> Array:
    return obs.action_mask & obs.active[..., None]


def _per_value(x: Array, num_values: int) -> Array:
    """[B, A] to [B, V]: the sum over the agents that each value answers for."""
    return x.reshape(len(x), num_values, -1).sum(axis=-1)
