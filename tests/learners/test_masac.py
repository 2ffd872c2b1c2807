"""MASAC and HASAC on the joint action and the team's value, which DI-engine cannot vouch for."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import maqac
from maqac import settings
from tests.learners.batches import (
    KEY,
    fix_noise,
    fresh_update,
    made_up,
    update,
    with_both_obs,
    with_mask,
)
from tests.probes import lane


def numpy_mlp(layers, *inputs):
    x = np.hstack([np.ravel(part) for part in inputs])
    for index in range(sum(name.startswith("hidden") for name in layers)):
        x = x @ layers[f"hidden_{index}"]["kernel"] + layers[f"hidden_{index}"]["bias"]
        if norm := layers.get(f"norm_{index}"):
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * norm["scale"] + norm["bias"]
        x = np.maximum(x, 0)
    return x @ layers["output"]["kernel"] + layers["output"]["bias"]


def numpy_actor(params, obs, agent):
    seen = [obs.agent_state[name][agent] for name in ("far", "near")]
    return numpy_mlp(params, *seen, np.eye(len(obs.active))[agent])


def compare_with_a_plain_loop(algorithm, state, batch, q, value):
    """q(critic, obs, action) is [C], and value(actor, critic, obs) a number."""
    state = state.replace(targets=optax.tree.scale(0.5, state.targets))
    after, metrics = jax.device_get(fresh_update()(algorithm, state, batch))
    state, batch = jax.device_get((state, batch))
    actor, critic_losses, actor_losses = state.actor.params, [], []
    for row in (lane(batch, i) for i in range(len(batch.reward))):
        target = row.reward.mean() + 0.9 * value(actor, state.targets["critic"], row.next_obs)
        critic_losses.append(((q(state.critic.params, row.obs, row.action) - target) ** 2).sum())
        actor_losses.append(-value(actor, after.critic.params, row.obs))
    assert metrics["critic_loss"] == pytest.approx(np.mean(critic_losses), rel=1e-4)
    assert metrics["actor_loss"] == pytest.approx(np.mean(actor_losses), rel=1e-4)


@pytest.mark.parametrize("shared", [True, False])
def test_the_continuous_team_losses_equal_a_plain_loop(shared, monkeypatch):
    def q(critics, obs, action):
        return np.array([numpy_mlp(c, obs.global_state, action)[0] for c in critics.values()])

    def value(actor, critics, obs):
        mu, log_sigma = np.split(np.array([numpy_actor(actor, obs, i) for i in range(2)]), 2, -1)
        action = np.tanh(mu + 0.7 * np.exp(log_sigma))
        density = np.exp(-(0.7**2) / 2 - log_sigma) / np.sqrt(2 * np.pi) / (1 - action**2)
        return q(critics, obs, action).min() - 0.3 * np.log(density).sum()

    fix_noise(monkeypatch)
    case = made_up("masac", initial_temperature=0.3, shared=shared, value_per="team")
    compare_with_a_plain_loop(*case, q, value)


def test_the_discrete_team_losses_equal_a_plain_loop_with_masks_and_the_dead(monkeypatch):
    def rows(critics, obs, action, agent):  # [C, D]
        others = np.eye(4)[action] * obs.active[:, None] * (np.arange(3) != agent)[:, None]
        inputs = obs.global_state, np.eye(3)[agent], others
        return np.array([numpy_mlp(critic, *inputs) for critic in critics.values()])

    def q(critics, obs, action):
        living = np.flatnonzero(obs.active)
        return np.mean([rows(critics, obs, action, i)[:, action[i]] for i in living], axis=0)

    def value(actor, critics, obs):
        weights = np.exp([numpy_actor(actor, obs, i) for i in range(3)]) * obs.action_mask
        values = []
        for i in np.flatnonzero(obs.active):
            legal = obs.action_mask[i]
            p = weights[i, legal] / weights[i].sum()
            own = rows(critics, obs, weights.argmax(-1), i)[:, legal]
            values.append((own - 0.3 * np.log(p)) @ p)
        return np.mean(values, axis=0).min()

    def thin_out(obs):
        mask = (rng.random(obs.action_mask.shape) < 0.6) | (np.arange(4) == 3)
        active = (rng.random(obs.active.shape) < 0.6) | (np.arange(3) == 1)
        return obs.replace(action_mask=mask, active=active)

    fix_noise(monkeypatch)
    rng = np.random.default_rng(0)
    *learner, batch = made_up("discrete masac", agents=3, actions=4, initial_temperature=0.3)
    compare_with_a_plain_loop(*learner, with_both_obs(batch, thin_out), q, value)


@pytest.mark.parametrize(("shared", "owed"), [(True, 0.9 * 4), (False, 0)])
def test_a_dead_agent_inherits_its_teammates_value_if_they_share_the_reward(shared, owed):
    _, state, batch = made_up("masac", agents=3, shared=shared, value_per="agent")
    after = batch.next_obs.replace(active=batch.obs.active.at[:, 0].set(False))
    batch = batch.replace(next_obs=after, reward=0 * batch.reward)
    target = state.team.target(batch, jnp.tile(jnp.array([np.nan, 3, 5]), (16, 1)))
    np.testing.assert_allclose(target[0], [owed, 0.9 * 3, 0.9 * 5], rtol=1e-6)


@pytest.mark.parametrize(("per_dim", "direction"), [(0.4, -1), (0.69, 1)])
def test_the_temperature_chases_a_target_that_counts_real_dimensions(per_dim, direction):
    algorithm, state, batch = made_up("masac", size=512, target_entropy_per_dim=per_dim)
    mask = batch.obs.action_mask.at[:, 0, 1:].set(False)  # sizes 1 and 3
    after, metrics = update(algorithm, state, with_mask(batch, mask))
    # A fresh actor has about 0.63 nats per real dimension, and the agents average two.
    assert metrics["entropy"] == pytest.approx(2 * 0.63, abs=0.15)
    assert jnp.sign(after.log_alpha.params - state.log_alpha.params) == direction


def test_with_2_legal_actions_of_20_the_temperature_settles_and_only_they_are_drawn():
    algorithm, state, batch = made_up(
        "discrete masac", size=64, actions=20, target_entropy_fraction=0.9, temperature_lr=0.02
    )
    legal = jnp.array([4, 17])
    action = legal[batch.action % 2]
    batch = with_mask(batch, jnp.zeros_like(batch.obs.action_mask).at[..., legal].set(True))
    reward = jnp.tile((action == 4).mean(-1, keepdims=True), 2)
    batch = batch.replace(action=action, reward=reward, discount=0 * batch.discount)
    state, metrics = jax.lax.scan(
        lambda state, key: algorithm.update(key, state, batch), state, jax.random.split(KEY, 1000)
    )
    assert metrics["entropy"][-100:].mean() == pytest.approx(0.9 * np.log(2), abs=0.02)
    assert 0.05 < metrics["temperature"].min() < metrics["temperature"].max() < 3
    draws = jax.vmap(lambda key: algorithm.act(key, state, batch.obs, explore=True))
    assert np.unique(draws(jax.random.split(KEY, 100))).tolist() == [4, 17]


def test_hasac_equals_one_masac_step_per_agent_in_the_drawn_order(monkeypatch):
    fix_noise(monkeypatch)
    hasac, state, batch = made_up(
        "hasac", agents=3, critic_lr=0.0, actor_lr=0.1, temperature_lr=0.0
    )
    masac, step = maqac.MASAC(**settings.values(hasac)), fresh_update()

    def in_order(order):
        params = state.actor.params
        for agent in order:
            start = state.replace(actor=state.actor.replace(params=params))
            moved = step(masac, start, batch)[0].actor.params
            params = jax.tree.map(lambda a, b, i=agent: a.at[i].set(b[i]), params, moved)
        return params

    monkeypatch.setattr(jax.random, "permutation", lambda key, n: jnp.array([2, 0, 1]))
    actor = step(hasac, state, batch)[0].actor
    assert actor.optimizer.count == 1
    chex.assert_trees_all_close(actor.params, in_order([2, 0, 1]), atol=1e-3)
    assert optax.tree.norm(optax.tree.sub(actor.params, in_order([0, 1, 2]))) > 0.1


def test_hasac_draws_a_new_order_for_each_update(monkeypatch):
    fix_noise(monkeypatch)
    algorithm, state, batch = made_up("hasac", actor_lr=0.1)
    step = jax.jit(lambda key: algorithm.update(key, state, batch)[1]["entropy"])
    assert len({float(step(key)) for key in jax.random.split(KEY, 12)}) == 2


def test_hasac_refuses_a_shared_actor():
    with pytest.raises(ValueError, match="HASAC needs an actor for each agent"):
        made_up("hasac", share_actor=True)
