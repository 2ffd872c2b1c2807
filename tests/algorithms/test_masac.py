"""One update at a time, on made-up batches."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac.envs import EnvSpec, Observation
from maqac.rollout import Batch
from tests.probes import lane, small_masac

KEY = jax.random.key(0)
update = jax.jit(maqac.MASAC.update)


def made_up(*, size=16, agents=2, actions=3, shared=True, per_agent_state=False, **settings):
    rng = np.random.default_rng(0)

    def uniform(*shape):
        return jnp.asarray(rng.uniform(-1, 1, (size, *shape)), jnp.float32)

    def observation():
        return Observation(
            {"near": uniform(agents, 2), "far": uniform(agents, 2, 2)},
            uniform(agents if per_agent_state else 1, 5),
            jnp.ones((size, agents, actions), bool),
            jnp.ones((size, agents), bool),
        )

    reward = jnp.tile(uniform(1), agents) if shared else uniform(agents)
    discount = jnp.full((size, agents), 0.9)
    batch = Batch(observation(), uniform(agents, actions), reward, discount, observation())
    spec = EnvSpec(num_agents=agents, action_size=actions, shared_reward=shared)
    algorithm = small_masac(**{"actor_delay": 1} | settings)
    return algorithm, algorithm.init(KEY, spec, lane(batch.obs, 0)), batch


def with_both_obs(batch, change):
    return batch.replace(obs=change(batch.obs), next_obs=change(batch.next_obs))


def without_noise(state):
    """Sets log sigma to its floor, so that an update does not depend on the random draws."""
    params = jax.tree.map(jnp.copy, state.actor.params)
    output = params["params"]["mlp"]["output"]
    output["bias"] = output["bias"].at[len(output["bias"]) // 2 :].set(-100)
    return state.replace(actor=state.actor.replace(params=params))


def numpy_mlp(layers, x):
    for index in range(sum(name.startswith("hidden") for name in layers)):
        x = x @ layers[f"hidden_{index}"]["kernel"] + layers[f"hidden_{index}"]["bias"]
        if norm := layers.get(f"norm_{index}"):
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * norm["scale"] + norm["bias"]
        x = np.maximum(x, 0)
    return x @ layers["output"]["kernel"] + layers["output"]["bias"]


def test_the_losses_equal_a_plain_loop(monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, dtype: jnp.full(shape, 0.7))
    algorithm, state, batch = made_up(initial_temperature=0.3)
    state = state.replace(target_critic=jax.tree.map(lambda x: 0.5 * x, state.target_critic))
    after, metrics = algorithm.update(KEY, state, batch)

    def q(params, obs, action):
        inputs = np.concatenate([obs.global_state[0], np.ravel(action)])
        return np.array([numpy_mlp(critic, inputs)[0] for critic in params["params"].values()])

    def value(params, obs):
        actions, log_prob = [], 0
        for agent, identity in enumerate(np.eye(2)):
            seen = [obs.agent_state[name][agent].ravel() for name in ("far", "near")]
            outputs = numpy_mlp(state.actor.params["params"]["mlp"], np.hstack([*seen, identity]))
            mu, sigma = outputs[:3], np.exp(outputs[3:])
            actions.append(np.tanh(mu + 0.7 * sigma))
            density = np.exp(-(0.7**2) / 2) / (sigma * np.sqrt(2 * np.pi)) / (1 - actions[-1] ** 2)
            log_prob += np.log(density).sum()
        return q(params, obs, actions).min() - 0.3 * log_prob

    critic_losses, actor_losses = [], []
    for row in (lane(jax.device_get(batch), i) for i in range(16)):
        target = row.reward[0] + 0.9 * value(state.target_critic, row.next_obs)
        critic_losses.append(((q(state.critic.params, row.obs, row.action) - target) ** 2).sum())
        actor_losses.append(-value(after.critic.params, row.obs))
    assert metrics["critic_loss"] == pytest.approx(np.mean(critic_losses), rel=1e-4)
    assert metrics["actor_loss"] == pytest.approx(np.mean(actor_losses), rel=1e-4)
    tau = algorithm.tau
    moved = jax.tree.map(lambda a, b: a + tau * (b - a), state.target_critic, after.critic.params)
    chex.assert_trees_all_close(after.target_critic, moved, atol=1e-6)


@pytest.mark.parametrize("shared", [True, False])
def test_garbage_in_inactive_slots_changes_no_update(shared):
    algorithm, state, batch = made_up(shared=shared, per_agent_state=True)
    active = batch.obs.active.at[::2, 1].set(False)
    batch = with_both_obs(batch, lambda obs: obs.replace(active=active))

    def spoil(tree):
        return jax.tree.map(lambda x: x.at[::2, 1].set(jnp.nan), tree)

    spoilt = with_both_obs(batch, lambda obs: obs.replace(agent_state=spoil(obs.agent_state)))
    spoilt = with_both_obs(spoilt, lambda obs: obs.replace(global_state=spoil(obs.global_state)))
    spoilt = spoilt.replace(action=spoil(batch.action), reward=spoil(batch.reward))
    result = update(algorithm, KEY, state, spoilt)
    chex.assert_tree_all_finite(result)
    chex.assert_trees_all_equal(result, update(algorithm, KEY, state, batch))


def test_the_dying_step_still_counts():
    algorithm, state, batch = made_up(shared=False)
    dead = batch.next_obs.replace(active=batch.obs.active.at[:, 1].set(False))
    batch = batch.replace(next_obs=dead, discount=batch.discount.at[:, 1].set(0))
    richer = batch.replace(reward=batch.reward.at[:, 1].add(10))
    loss, richer_loss = (
        update(algorithm, KEY, state, b)[1]["critic_loss"] for b in (batch, richer)
    )
    assert richer_loss > loss + 50


def test_padded_action_dimensions_change_neither_q_nor_entropy():
    algorithm, state, batch = made_up()
    mask = batch.obs.action_mask.at[:, 0, 1:].set(False)  # sizes 1 and 3
    batch = with_both_obs(batch, lambda obs: obs.replace(action_mask=mask))
    padded = batch.replace(action=jnp.where(mask, batch.action, 99))
    result = update(algorithm, KEY, state, batch)
    chex.assert_trees_all_equal(result, update(algorithm, KEY, state, padded))
    assert (algorithm.act(KEY, state, lane(batch.obs, 0), explore=True)[0, 1:] == 0).all()
    # A fresh actor has about 0.65 nats per real dimension, and the agents average two.
    assert result[1]["entropy"] == pytest.approx(2 * 0.65, abs=0.25)


@pytest.mark.parametrize(("per_dim", "direction"), [(0.5, -1), (0.8, 1)])
def test_the_temperature_chases_a_target_that_counts_real_dimensions(per_dim, direction):
    algorithm, state, batch = made_up(size=512, target_entropy_per_dim=per_dim)
    mask = batch.obs.action_mask.at[:, 0, 1:].set(False)
    batch = with_both_obs(batch, lambda obs: obs.replace(action_mask=mask))
    after, _ = update(algorithm, KEY, state, batch)
    assert jnp.sign(after.log_alpha.params - state.log_alpha.params) == direction


@pytest.mark.parametrize(
    "shape",
    [
        {"agents": 1, "actions": 1, "size": 1},
        {"agents": 4, "actions": 4, "size": 4},
        {"agents": 4, "actions": 4, "size": 4, "shared": False},
        {"agents": 4, "actions": 1, "size": 4, "per_agent_state": True},
    ],
)
def test_duplicating_a_batch_leaves_the_losses_unchanged(shape):
    algorithm, state, batch = made_up(**shape, initial_temperature=1e-12)
    state = without_noise(state)
    twice = jax.tree.map(lambda x: jnp.concatenate([x, x]), batch)
    once, again = (update(algorithm, KEY, state, b)[1] for b in (batch, twice))
    for name in ("critic_loss", "actor_loss"):
        assert once[name] == pytest.approx(again[name], rel=1e-4)


def test_discrete_actions_are_refused():
    algorithm, _, batch = made_up()
    with pytest.raises(ValueError, match="continuous"):
        algorithm.init(KEY, EnvSpec(num_agents=2, action_size=3, discrete=True), lane(batch.obs, 0))
