import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac.envs import Observation, TimeStep
from maqac.rollout import Replay, Row

ENVS, AGENTS = 2, 3
add = jax.jit(Replay.add)
sample = jax.jit(Replay.sample, static_argnames=("batch_size", "n_step"))


def random_row(rng, time, ending=0.25):
    """A row whose observation and action say where it came from."""
    origin = np.array([[env, time] for env in range(ENVS)], np.float32)[:, None]
    terminated = rng.random((ENVS, AGENTS)) < 0.2
    per_agent = np.repeat(origin, AGENTS, axis=1)
    obs = Observation({"origin": per_agent}, origin, np.ones((ENVS, AGENTS, 2), bool), ~terminated)
    reward = rng.normal(size=(ENVS, AGENTS)).astype(np.float32)
    last, step = rng.random(ENVS) < ending, np.zeros(ENVS, np.int32)
    return Row(TimeStep(obs, reward, terminated, last, step, {"unused": step}), -per_agent)


def filled(history, capacity):
    return functools.reduce(add, history, Replay.empty(history[0], size=ENVS * capacity))


def plain_loop(history, env, time, n_step, gamma):
    reward, running, steps = np.zeros(AGENTS), np.ones(AGENTS, bool), 0
    while steps < n_step and time + 1 < len(history) and not history[time].timestep.last[env]:
        time += 1
        reward += gamma**steps * running * history[time].timestep.reward[env]
        running &= ~history[time].timestep.terminated[env]
        steps += 1
    return reward, gamma**steps * running, time


@settings(max_examples=80)
@given(
    seed=st.integers(0, 2**31),
    shape=st.sampled_from([(2, 1), (3, 5), (5, 3), (7, 2)]),
    written=st.integers(1, 20),
    gamma=st.sampled_from([0.0, 0.9, 1.0]),
)
def test_every_sample_equals_a_plain_loop(seed, shape, written, gamma):
    capacity, n_step = shape
    rng = np.random.default_rng(seed)
    history = [random_row(rng, time) for time in range(written)]
    replay = filled(history, capacity)
    batch = jax.device_get(
        sample(replay, jax.random.key(seed), batch_size=256, n_step=n_step, gamma=gamma)
    )
    seen = set()
    for i in np.flatnonzero(batch.obs.active.any(axis=1)):
        env, time = batch.obs.global_state[i, 0].astype(int)
        seen.add((env, time))
        reward, discount, end = plain_loop(history, env, time, n_step, gamma)
        np.testing.assert_allclose(batch.reward[i], reward, atol=1e-5)
        np.testing.assert_allclose(batch.discount[i], discount, atol=1e-6)
        assert (batch.next_obs.agent_state["origin"][i] == [env, end]).all()
        assert (batch.action[i] == [-env, -time]).all()
        assert (batch.obs.active[i] == history[time].timestep.obs.active[env]).all()
    assert seen == {
        (env, time)
        for env in range(ENVS)
        for time in range(max(0, written - capacity), written - 1)
        if not history[time].timestep.last[env] and history[time].timestep.obs.active[env].any()
    }


def test_transitions_are_equally_likely():
    rng = np.random.default_rng(0)
    history = [random_row(rng, time, ending=0.2) for time in range(25)]
    batch = sample(filled(history, 10), jax.random.key(0), batch_size=40_000, gamma=0.9)
    used = np.asarray(batch.obs.active.any(axis=1))
    _, counts = np.unique(np.asarray(batch.obs.global_state)[used], axis=0, return_counts=True)
    assert used.mean() > 0.9
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.08)


def test_an_empty_replay_gives_nothing_to_learn_from():
    replay = Replay.empty(random_row(np.random.default_rng(0), 0), size=8)
    assert not replay.sample(jax.random.key(0), batch_size=4, gamma=0.9).obs.active.any()


def test_a_replay_needs_room_for_one_transition_per_env():
    with pytest.raises(ValueError, match="size must be an integer of at least 4"):
        Replay.empty(random_row(np.random.default_rng(0), 0), size=3)
