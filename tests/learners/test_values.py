"""VDN and QMIX: their loss against a plain loop, and games with known values."""

import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac.envs import EnvSpec, Observation
from maqac.learners.observations import masked
from maqac.rollout import Batch
from tests.probes import Probe, lane, small

KEY = jax.random.key(0)


def made_up(algorithm, size=12, agents=3, actions=4):
    """A state whose targets differ from its weights, and a batch with masks and dead agents."""
    rng = np.random.default_rng(0)

    def observation():
        mask = rng.random((size, agents, actions)) < 0.5
        mask[..., -1] |= ~mask.any(-1)
        states = (rng.normal(size=(size, n, 5)).astype(np.float32) for n in (agents, 1))
        return Observation(*states, mask, rng.random((size, agents)) < 0.7)

    obs, reward = observation(), np.tile(rng.normal(size=(size, 1)), agents).astype(np.float32)
    action = (rng.random(obs.action_mask.shape) * obs.action_mask).argmax(-1)
    discount = np.tile(0.9 * (rng.random((size, 1)) < 0.8), agents).astype(np.float32)
    spec = EnvSpec(num_agents=agents, action_size=actions, discrete=True)
    init = jax.jit(lambda key: algorithm.init(key, spec, lane(obs, 0)))
    state = init(KEY).replace(targets=init(jax.random.key(1)).targets)
    return state, Batch(obs, action, reward, discount, observation())


def test_vdns_loss_is_that_of_double_q_learning_on_the_sum_of_the_living():
    algorithm = small("vdn")
    state, batch = made_up(algorithm)
    now, online, slow = (
        np.asarray(state.team.actor(params, obs)["logit"])
        for params, obs in [
            (state.actor.params, batch.obs),
            (state.actor.params, batch.next_obs),
            (state.targets["actor"], batch.next_obs),
        ]
    )
    errors = []
    for row in np.flatnonzero(batch.obs.active.any(-1)):
        q = sum(now[row, i, batch.action[row, i]] for i in np.flatnonzero(batch.obs.active[row]))
        target = batch.reward[row, 0]
        for i in np.flatnonzero(batch.next_obs.active[row]):
            best = max(np.flatnonzero(batch.next_obs.action_mask[row, i]), key=online[row, i].item)
            target += batch.discount[row, 0] * slow[row, i, best]
        errors.append((q - target) ** 2)
    metrics = jax.jit(algorithm.update)(KEY, state, batch)[1]
    np.testing.assert_allclose(metrics["critic_loss"], np.mean(errors), rtol=1e-5)


def test_garbage_in_dead_agents_changes_no_update():
    algorithm = small("qmix")
    state, batch = made_up(algorithm)

    def spoiled(obs):
        return obs.replace(agent_state=np.where(obs.active[..., None], obs.agent_state, np.nan))

    action = np.where(batch.obs.active, batch.action, 99)
    other = batch.replace(obs=spoiled(batch.obs), next_obs=spoiled(batch.next_obs), action=action)
    update = jax.jit(algorithm.update)
    chex.assert_trees_all_equal(update(KEY, state, batch), update(KEY, state, other))


def test_qmixs_best_joint_action_is_each_agents_own_best():
    algorithm = small("qmix")
    state, batch = made_up(algorithm)
    obs = masked(batch.obs.replace(active=np.ones_like(batch.obs.active)))

    @jax.jit
    def values():
        joint = np.array(list(itertools.product(range(4), repeat=3)))
        q = jax.vmap(lambda a: algorithm.q(state.online, state, obs, jnp.tile(a, (12, 1))))(joint)
        legal = obs.action_mask[:, np.arange(3), joint].all(-1).T
        greedy = algorithm.q(state.online, state, obs, algorithm.act(KEY, state, obs))
        return greedy[:, 0], jnp.where(legal, q[..., 0], -jnp.inf).max(axis=0)

    np.testing.assert_allclose(*values(), atol=1e-6)


def test_exploring_takes_every_legal_action_and_no_other_at_the_falling_rate():
    algorithm = small("vdn", final_epsilon=0.2, epsilon_updates=100.0)
    state, _ = made_up(algorithm)
    mask = np.tile([True, False, True, True], (4000, 3, 1))
    obs = Observation(np.ones((4000, 3, 5)), np.ones((4000, 1, 5)), mask, mask[..., 0])
    act = jax.jit(algorithm.act, static_argnames="explore")
    best = act(KEY, state, obs)[0, 0]
    for updates, epsilon in [(0, 1.0), (50, 0.6), (500, 0.2)]:
        actions = act(KEY, state.replace(updates=jnp.int32(updates)), obs, explore=True)[:, 0]
        expected = epsilon / 3 * mask[0, 0] + (1 - epsilon) * np.eye(4)[best]
        np.testing.assert_allclose(np.bincount(actions, minlength=4) / 4000, expected, atol=0.03)
        assert not (actions == 1).any()


@pytest.mark.parametrize(
    ("name", "risky", "choice"),
    [("vdn", [[-1.5, 2.5], [2.5, 6.5]], 0), ("qmix", [[0, 1], [1, 8]], 1)],
)
def test_only_qmix_represents_a_matrix_game_that_is_no_sum(name, risky, choice, optimized):
    """Rashid et al.'s two-step game: agent 0 picks a safe 7, or the game [[0, 1], [1, 8]].

    With every joint action equally often, the best sum values that game at 6.5 and shuns it.
    """
    stage, first, second = np.array(list(itertools.product(range(3), range(2), range(2)))).T

    def seen(stage):
        code = np.eye(3, dtype=np.float32)[stage, None]
        return Observation(
            code.repeat(2, 1), code, np.ones((12, 2, 2), bool), np.ones((12, 2), bool)
        )

    reward = np.choose(stage, [0, 7, np.array([[0, 1], [1, 8]])[first, second]])
    both = (np.tile(np.float32(x)[:, None], 2) for x in (reward, stage == 0))
    batch = Batch(seen(stage), np.c_[first, second], *both, seen(1 + first))
    algorithm = small(name, actor_lr=0.01, rate_half_life=300.0)

    @jax.jit
    def learned():
        spec = EnvSpec(num_agents=2, action_size=2, discrete=True)
        state = algorithm.init(KEY, spec, lane(batch.obs, 0))
        state = jax.lax.fori_loop(0, 3000, lambda _, x: algorithm.update(KEY, x, batch)[0], state)
        q = algorithm.q(state.online, state, batch.obs, batch.action)
        return q.reshape(3, 2, 2), algorithm.act(KEY, state, lane(batch.obs, 0))

    q, action = learned()
    np.testing.assert_allclose(q[1:], [np.full((2, 2), 7), risky], atol=0.2)
    assert action[0] == choice


def test_qmix_refuses_a_model_whose_critic_is_no_mixer():
    with pytest.raises(ValueError, match=r"must mix data\['utility'\].*ActionValues"):
        made_up(maqac.QMIX(model=maqac.networks.DiscreteMAQAC(5, 5, 4)))


@pytest.mark.parametrize("name", ["vdn", "qmix"])
def test_an_env_that_does_not_fit_is_refused_with_the_alternatives(name):
    env = Probe(actions=2)
    obs = env.reset(KEY)[1].obs
    with pytest.raises(ValueError, match=r"needs discrete actions.*use masac, matd3 or mappo"):
        small(name).init(KEY, env.spec, obs)
    rivals = dataclasses.replace(env.spec, discrete=True, shared_reward=False, teams=("a", "b"))
    with pytest.raises(ValueError, match="teams oppose each other; use vdn with value_per=agent"):
        small(name).init(KEY, rivals, obs)
    independent = jax.eval_shape(lambda: maqac.VDN(value_per="agent").init(KEY, rivals, obs))
    assert not independent.team.one_value
