"""Heterogeneous-agent soft actor-critic (Liu et al., 2024).

Shapes: C critics, B batch, A agents (1 within a turn), D actions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.learners import losses, model_checks, one_agent
from maqac.learners.base import Metrics
from maqac.learners.masac import MASAC, temperature
from maqac.learners.observations import live_dimensions
from maqac.learners.updates import LearnerState, loss_and_gradients, optimizer_of
from maqac.networks import heads
from maqac.networks.models import MAQAC
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch

# If a subclass changes one of these, an agent's step can no longer be worked out alone.
_ASSUMED = ("actor_loss", "actor_loss_on_batch", "optimizer")


class HASAC(MASAC, kw_only=True):
    """MASAC in which the agents have an actor each and update one at a time.

    The order is drawn anew for each update. An agent improves against the new policies of those
    before it and the old policies of those after it.
    """

    share_actor: bool = settings.inherited(MASAC, "share_actor", default=False)

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        state = super().init(key, spec, obs)
        model_checks.require_own_actors(self, spec, state.actor.params)
        return state

    def actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        team, critic = state.team, state.critic.params
        if not (team.spec.discrete and team.one_value):
            return super().actor_loss(params, key, state, obs)
        # Which twin is lower depends on every agent's critic, so it is judged before the turns.
        before = self._expected(key, team, state.actor.params, critic, obs)[0]
        q, bonus, entropy = self._expected(key, team, params, critic, obs)
        value = losses.cautious(q, self.pessimism, judged_by=before) + temperature(state) * bonus
        return -losses.masked_mean(value, team.counts(obs)), {"entropy": entropy}

    def step_actor(
        self, key: Array, state: LearnerState, batch: Batch
    ) -> tuple[LearnerState, Metrics]:
        order_key, noise_key = jax.random.split(keys.philox(key))
        team, model = state.team, state.team.model
        order = jax.random.permutation(order_key, team.spec.num_agents)
        if all(getattr(type(self), name) is getattr(HASAC, name) for name in _ASSUMED):
            is_ours = isinstance(model, MAQAC) and type(model).__module__.startswith("maqac.")
            if is_ours and team.spec.discrete and model.critic_action == "own":
                return super().step_actor(key, state, batch)  # no turn bears on another
            if one_agent.is_divisible(team):
                return _turns_alone(self, noise_key, state, batch.obs, order)

        def turn(actor: Any, agent: Array) -> tuple[Any, Metrics]:
            """For any model, loss and optimiser: one agent's part of a step of the whole team."""
            (value, metrics), gradients = loss_and_gradients(
                self.actor_loss_on_batch, actor.params, noise_key, state, batch
            )
            # The optimiser keeps agents apart, so one's slice of a step is that agent's own step.
            stepped = state.actor.step(gradients, optimizer_of(self, "actor", state.updates))
            actor = jax.tree.map(
                lambda old, new: (
                    old.at[agent].set(new[agent]) if old.shape[:1] == order.shape else new
                ),
                actor,
                stepped,
            )
            return actor, {"actor_loss": value, **metrics}

        actor, metrics = jax.lax.scan(turn, state.actor, order)
        return state.replace(actor=actor), jax.tree.map(jnp.mean, metrics)


class _Choice(NamedTuple):
    played: Array  # [B, A, D]: the action as the critics read it, one-hot if discrete
    log_prob: Array  # [B, A]; if discrete, its mean over the legal actions
    probability: Array | None  # [B, A, D], if discrete


def _turns_alone(
    learner: HASAC, key: Array, state: LearnerState, obs: Observation, order: Array
) -> tuple[LearnerState, Metrics]:
    """The turns, each of which runs only one agent's actor and the one value that it pursues.

    The loss in the metrics is that before the turns, and the entropy is the mean over them.
    """
    team, discrete, shape = state.team, state.team.spec.discrete, obs.action_mask.shape
    alpha, optimizer = temperature(state), optimizer_of(learner, "actor", state.updates)
    noise = heads.standard_normal(key, shape)
    if discrete:
        noise = jax.random.gumbel(keys.philox(key), shape, jnp.float32)

    def cautious(q: Array, judged_by: Array | None = None) -> Array:
        return losses.cautious(q, learner.pessimism, judged_by)

    before = _chosen(team.actor(state.actor.params, obs), noise, obs, discrete=discrete)
    action = before.played.argmax(-1) if discrete else before.played
    critics = one_agent.Critics.at(team, state.critic.params, obs, action)
    q = critics.q
    if before.probability is not None:
        q = (before.probability * (q if team.one_value else cautious(q)[None])).sum(-1)

    # The loss is a sum over rows of `weight` times a value, of which an agent's output is `share`.
    counts, share = team.counts(obs), obs.active.astype(jnp.float32)
    weight = jnp.broadcast_to(counts / jnp.maximum(counts.sum(), 1), share.shape)
    is_mixed = team.one_value and q.shape[-1] > 1
    if is_mixed and not team.adds_up:
        share /= jnp.maximum(share.sum(-1, keepdims=True), 1)
    mixed = team.mix(q, obs)
    earned = (share * before.log_prob).sum(-1, keepdims=True) if team.one_value else before.log_prob
    loss = -losses.masked_mean(cautious(mixed) - alpha * earned, counts)

    def turn(carry: tuple[Array, Array], agent: Array) -> tuple[tuple[Array, Array], Any]:
        shift, current = carry  # what earlier turns made of the critics' products, and of `mixed`
        seen = one_agent.observation(obs, agent)
        old, own_noise, own_weight, own_share = one_agent.part_of(
            (before, noise, weight, share), agent, 1
        )

        def choose(params: ArrayTree) -> _Choice:
            outputs = one_agent.actor(team, params, seen, agent)
            return _chosen(outputs, own_noise, seen, discrete=discrete)

        def pursued(choice: _Choice) -> Any:
            """[C or 1, B, 1]: the agent's value, up to a term that its action cannot change."""
            if choice.probability is not None:
                each = cautious(critics.value(agent, shift), mixed if team.one_value else None)
                return own_share * (choice.probability[:, 0] * each).sum(-1, keepdims=True)[None]
            own = critics.value(agent, shift + critics.shift(agent, choice.played - old.played))
            return current + own_share * (own - one_agent.part_of(q, agent, 2)) if is_mixed else own

        def own_loss(params: ArrayTree) -> Any:
            choice = choose(params)
            value = cautious(pursued(choice)) - alpha * own_share * choice.log_prob
            return -(own_weight * value).sum()

        actor = jax.tree.map(lambda x: one_agent.part_of(x, agent, 0) if x.ndim else x, state.actor)
        actor = actor.step(jax.grad(own_loss)(actor.params), optimizer)
        new = choose(actor.params)
        if team.model.critic_action == "joint":
            shift += critics.shift(agent, new.played - old.played)
        elif is_mixed:
            current = pursued(new)
        gain = jnp.where(seen.active, old.log_prob - new.log_prob, 0).sum()
        return (shift, current), (actor, gain)

    still = jnp.zeros((len(critics.q), shape[0], critics.by_action.shape[-1]), jnp.float32)
    _, (actors, gains) = jax.lax.scan(turn, (still, mixed), order)
    place = jnp.argsort(order)
    actor = jax.tree.map(lambda x: x[place, 0] if x.ndim > 1 else x[0], actors)
    gain = (jnp.cumsum(gains) - gains).sum() / len(order) / jnp.maximum(obs.active.sum(), 1)
    entropy = gain - losses.masked_mean(before.log_prob, obs.active)
    return state.replace(actor=actor), {"actor_loss": loss, "entropy": entropy}


def _chosen(outputs: Any, noise: Array, obs: Observation, *, discrete: bool) -> _Choice:
    logit = outputs["logit"]
    if not discrete:
        policy = heads.TanhGaussian(logit[0], logit[1], live_dimensions(obs))
        return _Choice(*policy.sample(noise), None)
    chances = heads.Categorical(logit, obs.action_mask)
    action = jnp.where(obs.action_mask, logit + noise, -jnp.inf).argmax(axis=-1)
    played = jax.nn.one_hot(jnp.where(obs.active, action, -1), logit.shape[-1], dtype=jnp.float32)
    return _Choice(played, -chances.entropy(), chances.probabilities())
