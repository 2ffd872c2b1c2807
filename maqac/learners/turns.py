"""HASAC's turns, each of which runs one agent's actor and the one value that it pursues.

Shapes: C critics, B batch, A agents (1 within a turn), D actions, H units of a critic's layer.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac.learners import losses, solo
from maqac.learners.actor_critic import LearnerState, Metrics
from maqac.learners.base import Trainable
from maqac.learners.team import live_dimensions, normal_noise
from maqac_envs import Observation, keys
from maqac_envs.types import ArrayTree


class _Choice(NamedTuple):
    played: Array  # [B, A, D]: the action as the critics read it, one-hot if discrete
    log_prob: Array  # [B, A]; if discrete, its mean over the legal actions
    probability: Array | None  # [B, A, D], if discrete


def take_turns(
    key: Array,
    state: LearnerState,
    obs: Observation,
    order: Array,
    alpha: Array,
    optimizer: optax.GradientTransformation,
) -> tuple[Trainable, Metrics]:
    """One step of an elementwise `optimizer` on HASAC's actor loss, for each agent in `order`.

    The model must be `solo.is_divisible`, and a discrete one's critics see the joint action.
    The loss in the metrics is that before the turns, and the entropy is the mean over them.
    """
    team, discrete = state.team, state.team.spec.discrete
    shape, agents = obs.action_mask.shape, team.spec.num_agents
    noise = (
        jax.random.gumbel(keys.philox(key), shape, jnp.float32)
        if discrete
        else normal_noise(key, obs)
    )
    before = _chosen(team.actor(state.actor.params, obs), noise, obs, discrete=discrete)
    action = before.played.argmax(-1) if discrete else before.played
    critics = solo.Critics.at(team, state.critic.params, obs, action)
    q = critics.q
    if before.probability is not None:
        q = (before.probability * (q if team.one_value else q.min(0, keepdims=True))).sum(-1)

    # The loss is a sum over rows of `weight` times a value, of which an agent's output is `share`.
    counts, share = team.counts(obs), obs.active.astype(jnp.float32)
    weight = jnp.broadcast_to(counts / jnp.maximum(counts.sum(), 1), share.shape)
    is_mean = team.one_value and q.shape[-1] > 1
    if is_mean:
        share /= jnp.maximum(share.sum(-1, keepdims=True), 1)
    mixed = team.mix(q, obs)
    earned = (share * before.log_prob).sum(-1, keepdims=True) if team.one_value else before.log_prob
    loss = -losses.masked_mean(losses.soft_value(mixed, earned, alpha), counts)

    def turn(carry: tuple[Array, Array], agent: Array) -> tuple[tuple[Array, Array], Any]:
        shift, mean = carry  # what earlier turns made of the critics' products, and of `mixed`
        seen = solo.observation(obs, agent)
        old, own_noise, own_weight, own_share = solo.part_of(
            (before, noise, weight, share), agent, 1
        )

        def choose(params: ArrayTree) -> _Choice:
            return _chosen(
                solo.actor(team, params, seen, agent), own_noise, seen, discrete=discrete
            )

        def pursued(choice: _Choice) -> Any:
            """[C or 1, B, 1]: the agent's value, up to a term that its action cannot change."""
            if choice.probability is not None:
                each = critics.value(agent, shift)
                lower = lower_twin(mixed, each) if team.one_value else each.min(0, keepdims=True)
                return own_share * (choice.probability[:, 0] * lower).sum(-1, keepdims=True)
            own = critics.value(agent, shift + critics.shift(agent, choice.played - old.played))
            return mean + own_share * (own - solo.part_of(q, agent, 2)) if is_mean else own

        def own_loss(params: ArrayTree) -> Any:
            choice = choose(params)
            value = losses.soft_value(pursued(choice), own_share * choice.log_prob, alpha)
            return -(own_weight * value).sum()

        actor = jax.tree.map(lambda x: solo.part_of(x, agent, 0) if x.ndim else x, state.actor)
        actor = actor.step(jax.grad(own_loss)(actor.params), optimizer)
        new = choose(actor.params)
        if team.model.critic_action == "joint":
            shift += critics.shift(agent, new.played - old.played)
        elif is_mean:
            mean = pursued(new)
        gain = jnp.where(seen.active, old.log_prob - new.log_prob, 0).sum()
        return (shift, mean), (actor, gain)

    still = jnp.zeros((len(critics.q), shape[0], critics.by_action.shape[-1]), jnp.float32)
    _, (actors, gains) = jax.lax.scan(turn, (still, mixed), order)
    place = jnp.argsort(order)
    actor = jax.tree.map(lambda x: x[place, 0] if x.ndim > 1 else x[0], actors)
    gain = (jnp.cumsum(gains) - gains).sum() / agents / jnp.maximum(obs.active.sum(), 1)
    entropy = gain - losses.masked_mean(before.log_prob, obs.active)
    return actor, {"actor_loss": loss, "entropy": entropy}


def lower_twin(value: Array, q: Array) -> Array:
    """[1, B, N]: in each row, the `q` [C, B, N] of the critic whose `value` [C, B, 1] is lowest."""
    return jnp.take_along_axis(q, value.argmin(axis=0)[None], axis=0)


def _chosen(outputs: Any, noise: Array, obs: Observation, *, discrete: bool) -> _Choice:
    logit = outputs["logit"]
    if not discrete:
        drawn = losses.squashed_gaussian(logit[0], jnp.log(logit[1]), noise, live_dimensions(obs))
        return _Choice(*drawn, None)
    probability, log_prob = losses.masked_categorical(logit, obs.action_mask)
    action = jnp.where(obs.action_mask, logit + noise, -jnp.inf).argmax(axis=-1)
    played = jax.nn.one_hot(jnp.where(obs.active, action, -1), logit.shape[-1], dtype=jnp.float32)
    return _Choice(played, log_prob, probability)
