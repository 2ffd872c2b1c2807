import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac import envs, rollout
from tests.probes import Clock, Matching, Probe, Uneven, zero_policy

KEY = jax.random.key(0)


def test_the_final_observation_is_an_ordinary_row():
    rows = rollout.collect(KEY, Clock(length=3), zero_policy, steps=9, num_envs=2).timestep
    assert rows.obs.agent_state[1, :, 0, 1].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0]
    assert rows.reward[1, :, 0].tolist() == [0, 1, 1, 1, 0, 1, 1, 1, 0]
    assert np.flatnonzero(rows.last[1]).tolist() == [3, 7]


@pytest.mark.parametrize(("steps", "num_envs"), [(10**9, 10**4), (10**4, 10**9)])
def test_rows_that_cannot_fit_in_memory_are_refused(steps, num_envs):
    with pytest.raises(ValueError, match="lower steps or num_envs"):
        rollout.collect(KEY, Probe(), zero_policy, steps=steps, num_envs=num_envs)


def test_a_row_holds_the_action_chosen_from_its_observation():
    rows = rollout.collect(KEY, Probe(), lambda key, obs: obs.agent_state, steps=20, num_envs=3)
    np.testing.assert_array_equal(rows.action, rows.timestep.obs.agent_state)


def test_twenty_episodes_have_twenty_different_starts(cheetah):
    rows = rollout.collect(KEY, envs.TimeLimit(cheetah, 1), zero_policy, steps=40).timestep
    assert len(np.unique(rows.obs.global_state[rows.step == 0], axis=0)) == 20


def test_envs_reset_on_their_own():
    rows = rollout.collect(KEY, Uneven(), zero_policy, steps=30, num_envs=8).timestep
    expected = np.where(rows.last[:, :-1], 0, rows.step[:, :-1] + 1)
    np.testing.assert_array_equal(rows.step[:, 1:], expected)
    assert set(rows.step[rows.last].tolist()) == {2, 5}


def test_reset_runs_only_when_some_env_needs_it_even_under_vmap():
    calls = []

    class Watched(Probe):
        def reset(self, key):
            jax.debug.callback(lambda: calls.append(1))
            return super().reset(key)

    def collect(key):
        return rollout.collect(key, Watched(length=9), zero_policy, steps=25, num_envs=3)

    jax.block_until_ready(jax.vmap(collect)(jax.random.split(KEY, 2)))
    jax.effects_barrier()
    assert len(calls) == 3


def test_a_diverged_timestep_never_becomes_a_row():
    class Fragile(Clock):
        def timestep(self, state, reward):
            broken = state["step"] == 3
            timestep = super().timestep(state, jnp.where(broken, jnp.nan, reward))
            return timestep.replace(last=broken, metrics={"diverged": broken.astype(jnp.float32)})

    rows = rollout.collect(KEY, Fragile(), zero_policy, steps=6).timestep
    chex.assert_tree_all_finite(rows)
    assert rows.step[0].tolist() == [0, 1, 2, 0, 1, 2]
    assert rows.metrics["diverged"][0].tolist() == [0, 0, 1, 0, 0, 1]
    np.testing.assert_array_equal(rows.truncated[..., 0], rows.metrics["diverged"] > 0)


def test_evaluation_counts_each_episode_once_whatever_its_length():
    result = rollout.evaluate(KEY, Uneven(length=20), zero_policy, episodes=400)
    assert set(result.lengths.tolist()) == {2, 20}
    np.testing.assert_array_equal(result.returns, result.lengths)
    assert result.returns.mean() == pytest.approx(11, abs=1.5)


def test_evaluation_plays_the_policy_and_keeps_the_final_metrics():
    class Scored(Matching):
        def timestep(self, state, reward):
            return super().timestep(state, reward).replace(metrics={"score": state["step"] / 10})

    result = rollout.evaluate(KEY, Scored(), lambda key, obs: obs.agent_state + 0.5, episodes=3)
    np.testing.assert_allclose(result.returns, [5 * 2 * -0.25] * 3, rtol=1e-5)
    chex.assert_trees_all_close(result.metrics, {"score": jnp.full(3, 0.5)})


def test_evaluation_refuses_an_endless_env():
    class Endless(Probe):
        spec = envs.EnvSpec(num_agents=2, action_size=1)

    with pytest.raises(ValueError, match="TimeLimit"):
        rollout.evaluate(KEY, Endless(), zero_policy)
