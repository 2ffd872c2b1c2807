"""The seven scored tasks against Gymnasium's v4, on the C engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from maqac import envs, rollout
from maqac_envs.registry import TASKS
from tests.envs.mujoco.references import (
    KEY,
    MAMUJOCO,
    NEWT,
    assert_float32_equal,
    gymnasium_v4,
    newt_episode,
    our_exact_episode,
    random_actions,
    task,
)
from tests.probes import zero_policy


def compare(id, actions, **options):
    start, expected = newt_episode(id, actions, **options)
    ours = our_exact_episode(task(id), start, actions)
    assert ours.obs.agent_state.dtype == np.float32
    assert_float32_equal(ours.obs.agent_state[:, 0], expected["obs"])
    np.testing.assert_array_equal(ours.obs.global_state, ours.obs.agent_state)
    assert_float32_equal(ours.reward[:, 0], expected["reward"])
    assert_float32_equal(ours.metrics["score"], expected["score"])
    np.testing.assert_array_equal(ours.last, expected["last"])
    np.testing.assert_array_equal(ours.step, np.arange(len(actions) + 1))
    assert ours.obs.active.all()
    assert not ours.terminated.any()
    assert not ours.metrics["success"].any()
    return expected


def test_every_mujoco_task_has_a_reference():
    assert {id for id in TASKS if "mujoco" in id} == {*NEWT, *MAMUJOCO}


@pytest.mark.parametrize("id", NEWT)
def test_whole_episodes_equal_gymnasium(id):
    env, steps = task(id), NEWT[id][2]
    assert env.spec.max_steps == steps
    wild = compare(id, random_actions(env, 0, steps), seed=0)
    calm = compare(id, 0.1 * random_actions(env, 1, steps), seed=1)
    assert wild["last"][-1]
    assert wild["fallen"][-1] == any(name in id for name in ("pendulum", "ant", "hopper", "walker"))
    assert ((calm["score"] > 0) & (calm["score"] < 1)).any()


def test_a_pendulum_that_swings_back_up_earns_nothing():
    def tilt(qpos, qvel):
        qpos[1], qvel[1] = 0.4, -3

    id = "mujoco-inverted-pendulum"
    expected = compare(id, np.zeros((500, 1, 1), np.float32), seed=0, amend=tilt)
    assert (np.abs(expected["obs"][:, 1]) < 0.2).any()
    assert not expected["reward"].any()


@pytest.mark.parametrize("id", ["mujoco-hopper", "mujoco-walker"])
def test_going_backwards_earns_nothing_and_a_recovery_is_paid(id):
    def backwards(qpos, qvel):
        qvel[0] = -3

    def righting(qpos, qvel):
        qpos[1:3], qvel[2] = (1.6, 1.25), -8

    still = np.zeros((500, 1, task(id).spec.action_size), np.float32)
    assert compare(id, still, seed=0, amend=backwards)["reward"][1] == 0
    reward = compare(id, still, seed=0, amend=righting)["reward"]
    assert reward[1] == -2
    assert (reward[2:] >= 0).any()


@pytest.mark.parametrize("id", NEWT)
def test_resets_follow_gymnasiums_distribution(id):
    reference = gymnasium_v4(NEWT[id][0])
    theirs = np.array([reference.reset(seed=seed)[0] for seed in range(1500)], np.float32)
    first = jax.jit(jax.vmap(task(id).reset))(jax.random.split(KEY, 1500))[1]
    ours = np.asarray(first.obs.agent_state)[:, 0]
    fixed = np.ptp(theirs, axis=0) < 1e-6
    assert_float32_equal(ours[:, fixed], theirs[:, fixed])
    ours, theirs = ours[:, ~fixed], theirs[:, ~fixed]
    assert scipy.stats.ks_2samp(ours, theirs).pvalue.min() > 1e-4
    np.testing.assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.15)


def test_one_reacher_meets_twenty_targets_in_twenty_episodes():
    rows = rollout.collect(KEY, task("mujoco-reacher"), zero_policy, steps=20 * 51).timestep
    targets = np.asarray(rows.obs.agent_state)[0, :, 0, 4:6]
    assert len(np.unique(targets[rows.step[0] == 0], axis=0)) == 20


@pytest.mark.parametrize("id", ["mujoco-inverted-pendulum", "mamujoco-hopper-3x1"])
def test_a_task_keeps_the_contract(id):
    assert envs.check(task(id), steps=100) is None


def test_divergence_ends_an_episode_that_a_fall_would_not():
    env = task("mujoco-hopper")
    state, _ = env.reset_to(np.zeros(6), np.full(6, 1e9))
    _, timestep = jax.jit(env.step)(KEY, state, jnp.zeros((1, 3)))
    assert timestep.truncated.all()
    assert (timestep.reward, timestep.metrics["diverged"]) == (0, 1)


@pytest.mark.parametrize("id", [*NEWT, *MAMUJOCO])
def test_a_wrong_action_shape_is_refused_at_trace_time(id):
    env = task(id)
    agents, size = env.spec.num_agents, env.spec.action_size
    state, _ = jax.eval_shape(env.reset, KEY)
    for shape in [(agents * size,), (agents, size + 1), ()]:
        with pytest.raises(ValueError, match=rf"action must have shape \({agents}, {size}\)"):
            jax.eval_shape(env.step, KEY, state, np.zeros(shape, np.float32))
