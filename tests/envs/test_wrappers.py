import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac import envs
from tests.probes import Clock, Probe

KEY = jax.random.key(0)


class Echo(Probe):
    def reward(self, state, action):
        return action[:, 0]


class Relay(Clock):
    """Agent 1 terminates at step 1, and its slot is in use again from step 2."""

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        terminated = jnp.array([False, True]) & (state["step"] == 1)
        return timestep.replace(terminated=terminated, obs=timestep.obs.replace(active=~terminated))


def episode(env, action=0.0):
    state, timestep = env.reset(KEY)
    timesteps = []
    while not timestep.last:
        state, timestep = env.step(KEY, state, jnp.full((2, 1), action))
        timesteps.append(timestep)
    return timesteps


def test_time_limit_truncates():
    env = envs.TimeLimit(Probe(length=9, terminates=True), 3)
    timesteps = episode(env)
    assert len(timesteps) == env.spec.max_steps == 3
    assert timesteps[-1].truncated.all()
    assert timesteps[-1].obs.active.all()


def test_time_limit_keeps_a_termination_and_a_shorter_inner_limit():
    assert episode(envs.TimeLimit(Probe(length=3, terminates=True), 3))[-1].terminated.all()
    assert envs.TimeLimit(Probe(length=3), 10).spec.max_steps == 3


@pytest.mark.parametrize("terminates", [False, True])
def test_action_repeat_adds_rewards_and_stops_at_the_end(terminates):
    env = envs.ActionRepeat(Clock(length=7, terminates=terminates), 3)
    timesteps = episode(env)
    assert env.spec.max_steps == 3
    assert [int(t.step) for t in timesteps] == [1, 2, 3]
    assert [float(t.reward[0]) for t in timesteps] == [3, 3, 1]
    assert [float(t.obs.agent_state[0, 1]) for t in timesteps] == [3, 6, 7]
    assert timesteps[-1].terminated.all() == terminates


def test_action_repeat_keeps_a_termination_that_happens_midway():
    first, second = episode(envs.ActionRepeat(Relay(length=6, shared_reward=False), 3))
    assert first.reward.tolist() == [3, 1]
    assert first.terminated.tolist() == [False, True]
    assert first.obs.active.tolist() == [True, False]
    assert second.obs.active.all()


@pytest.mark.parametrize(("action", "expected"), [(-1, [0, -4]), (0, [1, 2]), (1, [2, 8])])
def test_action_scale_maps_onto_the_bounds(action, expected):
    env = envs.ActionScale(Echo(length=1, shared_reward=False), [[0], [-4]], [[2], [8]])
    assert episode(env, action)[0].reward.tolist() == expected


def test_action_scale_never_rounds_past_a_bound():
    for low, high in np.sort(np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)):
        env = envs.ActionScale(Echo(length=1, shared_reward=False), low, high)
        lowest, highest = (episode(env, action)[0].reward[0] for action in (-1.0, 1.0))
        assert low <= lowest < highest <= high


def test_episode_statistics_count_from_each_reset():
    env = envs.EpisodeStatistics(Echo(length=4))
    for _ in range(2):
        metrics = episode(env, 0.5)[-1].metrics
        assert (metrics["episode_return"], metrics["episode_length"]) == (2, 4)


def test_a_stack_of_wrappers_keeps_the_contract_and_reset_to(cheetah):
    env = envs.EpisodeStatistics(envs.TimeLimit(envs.ActionRepeat(cheetah, 2), 5))
    envs.check(env)
    action = jnp.ones((2, 3))
    state, _ = cheetah.reset_to(np.zeros(9), np.ones(9))
    state, first = cheetah.step(KEY, state, action)
    _, second = cheetah.step(KEY, state, action)
    _, wrapped = env.step(KEY, env.reset_to(np.zeros(9), np.ones(9))[0], action)
    np.testing.assert_array_equal(wrapped.obs.agent_state, second.obs.agent_state)
    np.testing.assert_allclose(wrapped.reward, first.reward + second.reward, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: envs.TimeLimit(Probe(), 0), "max_steps must be"),
        (lambda: envs.ActionRepeat(Probe(), 1.5), "repeats must be"),
        (lambda: envs.ActionScale(Probe(), 1, -1), "low <= high"),
        (lambda: envs.ActionScale(Probe(), -np.inf, 1), "finite"),
        (lambda: envs.ActionScale(Probe(), [0, 0, 0], 1), "broadcast"),
        (lambda: envs.TimeLimit(Probe(), 1).reset_to(0, 0), "needs a MuJoCo task"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
