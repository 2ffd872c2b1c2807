"""Proximal policy optimisation for teams. Shapes: L steps, E envs, A agents, V values."""

import math
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.experience import Experience, Rollouts
from maqac.learners import losses, model_checks, returns
from maqac.learners.base import Metrics, Trainable, adam
from maqac.learners.moments import Moments
from maqac.learners.observations import Runs, as_batch, merged, time_first
from maqac.learners.team import Team
from maqac.learners.team_learner import TeamLearner
from maqac.networks import ActorValue
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.types import ArrayTree
from maqac_rollout import SequenceBatch

_INITIAL_SIGMA = 0.5
_INITIAL_OUTPUT_SCALE = 0.01  # so that the first policy hardly depends on what it sees
_RETURN_DECAY = 0.9  # the weight that the returns' statistics keep from one rollout to the next
_LEAST_SPREAD = 0.01  # of the returns, as a share of the root mean square reward


class PPOState(flax.struct.PyTreeNode):
    team: Team = flax.struct.field(pytree_node=False)
    actor: Trainable
    critic: Trainable
    returns: Moments  # in whose units the critic answers
    updates: Array  # int32 []: steps of the optimisers

    @property
    def params(self) -> dict[str, ArrayTree]:
        """The weights, as `model.apply` and `initial_params` take them."""
        return {"params": {"actor": self.actor.params, "critic": self.critic.params}}


class Samples(flax.struct.PyTreeNode):
    """One minibatch. Only agents with `obs.active` belong in a loss."""

    obs: Observation  # [B, ...]
    draw: Array  # [B, A], or [B, A, D] before tanh
    log_prob: Array  # [B, A]: of `draw`, as it was recorded when acting
    advantage: Array  # [B, A], standardised over the rollout
    target: Array  # [B, V]: the lambda-return, in the critic's units


class MAPPO(TeamLearner, kw_only=True):
    """Decentralised actors that climb the advantages from a centralised value function.

    An update takes the newest `rollout_steps` of every env, and makes `epochs` passes over them.
    """

    actor_lr: float = settings.inherited(TeamLearner, "actor_lr", default=1e-3)
    critic_lr: float = settings.inherited(TeamLearner, "critic_lr", default=1e-3)
    rollout_steps: int = settings.count(
        64, "how many steps each env makes between two rounds of learning"
    )
    epochs: int = settings.count(4, "how many passes a round of learning makes over its rollout")
    minibatches: int = settings.count(
        4, "how many parts a pass splits the rollout into, with one update for each"
    )
    gae_lambda: float = settings.real(
        0.9,
        settings.UNIT,
        "the lambda of generalised advantage estimation: 0 relies on the critic after one step, "
        "and 1 on the rollout's real rewards",
    )
    clip: float = settings.real(
        0.2,
        settings.POSITIVE,
        "PPO's clipping range: with 0.2, the loss stops rewarding a change in an action's "
        "probability beyond a factor of 0.8 or 1.2",
    )
    entropy_weight: float = settings.real(
        0.005, settings.NON_NEGATIVE, "the weight of the entropy bonus in the actor's loss"
    )
    max_grad_norm: float = settings.real(
        0.5, settings.POSITIVE, "scale a network's gradient down if its norm is above this"
    )
    normalize_values: bool = settings.switch(
        True,
        "train the critic on returns that are standardised by their recent mean and standard "
        "deviation",
    )

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> PPOState:
        settings.validate(self)
        given, obs = obs, self.critic_view(obs)
        team = self._team(spec, obs, given)
        actor, critic = self._first_params(key, team, obs)
        model_checks.require_actor(self, team, "reparameterization", actor, as_batch(obs))
        model_checks.require_value(team, critic, as_batch(obs))
        if self.initial_params is None and isinstance(team.model, ActorValue):
            actor = _undecided(actor, spec)
        parts = self._trainable("actor", actor), self._trainable("critic", critic)
        return PPOState(team, *parts, Moments.empty(()), jnp.int32(0))

    def act(self, key: Array, state: PPOState, obs: Observation, *, explore: bool = False) -> Array:
        return self._decided(key, state, obs, explore=explore)[0]

    def step(
        self, key: Array, state: Any, memory: ArrayTree, obs: Observation, *, explore: bool = False
    ) -> tuple[ArrayTree, Array, ArrayTree]:
        memory, obs = self._remembered(state, memory, obs, explore=explore)
        action, extras = self._decided(key, state, obs, explore=explore)
        if type(self).act is not MAPPO.act:  # what it does to the draw counts as part of the env
            action = self.act(key, state, obs, explore=explore)
        return memory, action, extras

    def experience(self) -> Experience:
        if self.memory != "none":
            return Rollouts(self.rollout_steps, self.burn_in, self.minibatches)
        if self.rollout_steps % self.minibatches:
            raise ValueError(
                f"minibatches ({self.minibatches}) must divide rollout_steps ({self.rollout_steps})"
            )
        return Rollouts(self.rollout_steps)

    def update(self, key: Array, state: PPOState, batch: SequenceBatch) -> tuple[PPOState, Metrics]:
        timestep = batch.rows.timestep
        rows = batch.rows.replace(timestep=timestep.replace(obs=self.critic_view(timestep.obs)))
        state, runs, steps = self._assessed(state, batch.replace(rows=rows))

        def learn(state: PPOState, inputs: tuple[Array, Array]) -> tuple[PPOState, Metrics]:
            return self._learn(inputs[0], state, _minibatch(runs, steps, inputs[1]))

        order_key, loss_key = jax.random.split(keys.philox(key))
        orders = self._orders(order_key, runs, len(steps.target))
        state, metrics = jax.lax.scan(learn, state, (keys.split(loss_key, len(orders)), orders))
        return state, jax.tree.map(jnp.mean, metrics)

    def actor_loss(
        self, params: ArrayTree, key: Array, state: PPOState, batch: Samples
    ) -> tuple[Array, Metrics]:
        """The loss of the actor `params`, and further metrics to log."""
        policy, active = state.team.policy(params, batch.obs), batch.obs.active
        log_ratio = jnp.where(active, policy.log_prob(batch.draw) - batch.log_prob, 0)
        loss = losses.clipped_surrogate(log_ratio, batch.advantage, self.clip, active)
        entropy = losses.masked_mean(policy.entropy(key), active)
        divergence = losses.masked_mean(jnp.expm1(log_ratio) - log_ratio, active)
        return loss - self.entropy_weight * entropy, {"entropy": entropy, "kl": divergence}

    def critic_loss(
        self, params: ArrayTree, state: PPOState, batch: Samples
    ) -> tuple[Array, Metrics]:
        """The loss of the critic `params`, and further metrics to log."""
        value, counts = state.team.value(params, batch.obs), state.team.counts(batch.obs)
        mean = losses.masked_mean(_in_rewards(state.returns, value), counts)
        return losses.critic_loss(value[None], batch.target, counts), {"value": mean}

    def critic_view(self, obs: Observation) -> Observation:
        """`obs` with the `global_state` that the critic is to see."""
        return obs

    def optimizer(self, part: str, rate: float | Array) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(self.max_grad_norm), adam(rate))

    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        value_per = "team" if self._has_one_value(spec) else "agent"
        options = self._model_options(spec, obs)
        return ActorValue(**options, discrete=spec.discrete, value_per=value_per)

    def _decided(
        self, key: Array, state: PPOState, obs: Observation, *, explore: bool
    ) -> tuple[Array, dict[str, Array]]:
        """The action, and what an update needs to know about it."""
        policy = state.team.in_float32().policy(state.actor.params, as_batch(obs))
        draw = policy.draw(key, explore=explore)
        outcome: tuple[Array, dict[str, Array]] = jax.tree.map(
            lambda x: x.reshape(*obs.active.shape, *x.shape[2:]),
            (policy.action(draw), {"draw": draw, "log_prob": policy.log_prob(draw)}),
        )
        return outcome

    def _assessed(self, state: PPOState, batch: SequenceBatch) -> tuple[PPOState, Runs, Samples]:
        """`state` with new statistics, and the rollout [L, E, ...], whose `obs` is in the runs."""
        team, runs = state.team, Runs.of(batch)
        steps = time_first(batch.transitions(self.gamma)[0])
        length, num_envs = steps.reward.shape[:2]
        active = steps.obs.active & runs.obs.active[runs.burn_in : -1]
        steps = steps.replace(
            obs=steps.obs.replace(active=active),
            next_obs=steps.next_obs.replace(active=runs.obs.active[runs.burn_in + 1 :]),
        )
        if self.normalize_values:
            pay = Moments.empty(()).update(steps.reward.ravel(), active.ravel()).magnitude
            state = state.replace(returns=_started(state.returns, pay))
        value = team.value(state.critic.params, runs.rows(length + 1))
        value = _in_rewards(state.returns, value).reshape(length + 1, num_envs, -1)
        target = returns.lambda_returns(team, steps, value, self.gae_lambda)
        advantage = jnp.broadcast_to(target - value[:-1], active.shape)
        spread = Moments.empty(()).update(advantage.ravel(), active.ravel())
        if self.normalize_values:
            moments = _followed(state.returns, target, team.counts(steps.obs), pay)
            state = state.replace(returns=moments)
        extras = time_first(jax.tree.map(lambda x: x[:, runs.burn_in : -1], batch.rows.extras))
        only_active = Observation(None, None, None, active)  # type: ignore[arg-type]
        target = (target - state.returns.mean) / state.returns.deviation
        advantage = jnp.where(active, spread.standardize(advantage), 0)
        return state, runs, Samples(only_active, **extras, advantage=advantage, target=target)

    def _orders(self, key: Array, runs: Runs, length: int) -> Array:
        """Each update's steps; or with a memory, its env in each group of neighbours.

        Either way a minibatch has as much of one device's envs as of another's.
        """
        if runs.memory is None:
            steps = jnp.tile(jnp.arange(length), (self.epochs, 1))
            steps = jax.random.permutation(key, steps, axis=1, independent=True)
            return steps.reshape(self.epochs * self.minibatches, -1)
        groups = runs.first.shape[1] // self.minibatches
        places = jnp.tile(jnp.arange(self.minibatches)[:, None], (self.epochs, 1, groups))
        return merged(jax.random.permutation(key, places, axis=1, independent=True))

    def _learn(self, key: Array, state: PPOState, batch: Samples) -> tuple[PPOState, Metrics]:
        (actor_loss, of_actor), by_actor = jax.value_and_grad(self.actor_loss, has_aux=True)(
            state.actor.params, key, state, batch
        )
        (critic_loss, of_critic), by_critic = jax.value_and_grad(self.critic_loss, has_aux=True)(
            state.critic.params, state, batch
        )
        state = state.replace(
            actor=self._stepped("actor", state, by_actor),
            critic=self._stepped("critic", state, by_critic),
            updates=state.updates + 1,
        )
        return state, {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            **of_actor,
            **of_critic,
        }


class IPPO(MAPPO, kw_only=True):
    """MAPPO in which each agent's critic sees only what that agent sees."""

    value_per: str = settings.inherited(TeamLearner, "value_per", default="agent")

    def critic_view(self, obs: Observation) -> Observation:
        return obs.replace(global_state=obs.agent_state)

    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        options = self._model_options(spec, obs)
        options["critic_sees_agent_state"] = False
        return ActorValue(**options, discrete=spec.discrete)


def _minibatch(runs: Runs, steps: Samples, order: Array) -> Samples:
    if runs.memory is None:
        obs, steps = merged(jax.tree.map(lambda x: x[order], (runs.obs, steps)))
    else:

        def chosen(x: Array) -> Array:
            grouped = x.reshape(len(x), len(order), -1, *x.shape[2:])
            return grouped[:, jnp.arange(len(order)), order]

        seen, first, steps = jax.tree.map(chosen, (runs.obs, runs.first, steps))
        runs = runs.replace(obs=seen, first=first, memory=chosen(runs.memory[None])[0])
        obs, steps = runs.rows(len(steps.target)), merged(steps)
    batch: Samples = steps.replace(obs=obs.replace(active=steps.obs.active))
    return batch


def _undecided(actor: ArrayTree, spec: EnvSpec) -> ArrayTree:
    """`actor` with nearly uniform choices, or with means near 0 and equal sigmas."""
    output = optax.tree.scale(_INITIAL_OUTPUT_SCALE, actor["output"])
    if not spec.discrete:
        output["bias"] = output["bias"].at[..., spec.action_size :].add(math.log(_INITIAL_SIGMA))
    return {**actor, "output": output}


def _started(moments: Moments, pay: Array) -> Moments:
    """Before any return is known, the critic answers in `pay`, the root mean square reward."""
    is_first = (moments.count == 0) & (pay > 0)
    return moments.replace(deviation=jnp.where(is_first, pay, moments.deviation))


def _followed(moments: Moments, target: Array, counts: Array, pay: Array) -> Moments:
    """`moments` after a rollout. One without rewards tells no unit, and cannot shrink theirs."""
    earlier = moments.replace(count=_RETURN_DECAY * moments.count)
    after = earlier.update(target.ravel(), counts.ravel())
    least = jnp.where(pay > 0, _LEAST_SPREAD * pay, moments.deviation)
    return after.replace(deviation=jnp.maximum(after.deviation, least))


def _in_rewards(moments: Moments, value: Array) -> Array:
    return moments.mean + moments.deviation * value
