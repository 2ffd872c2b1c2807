import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac.envs import Observation, TimeStep
from maqac.training.normalization import Moments, Normalizer
from tests.probes import lane

update = jax.jit(Moments.update)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**31), offset=st.sampled_from([0, 1000]), chunks=st.integers(1, 9))
def test_moments_equal_numpy_over_the_samples_that_count(seed, offset, chunks):
    rng = np.random.default_rng(seed)
    samples = (offset + rng.normal(size=(chunks, 6, 3))).astype(np.float32)
    counts = rng.random((chunks, 6)) < 0.5
    counts[-1, 0] = True
    moments = Moments.empty((3,))
    for x, mask in zip(np.where(counts[..., None], samples, np.nan), counts, strict=True):
        moments = update(moments, x, mask)
    kept = samples[counts].astype(np.float64)
    np.testing.assert_allclose(moments.mean, kept.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(moments.variance, kept.var(axis=0), atol=1e-3)


def timesteps(reward):
    """Four envs of two agents. Env 0 has just reset, and agent 1 is absent from env 3."""
    features = jnp.array([[1.0, 10], [1, 20], [3, 30], [3, jnp.nan]])[..., None]
    active = ~jnp.isnan(features[..., 0])
    obs = Observation(features, features[:, :1], jnp.ones((4, 2, 1), bool), active)
    rewards = jnp.where(active, reward, jnp.nan).at[0].set(0)
    return TimeStep(obs, rewards, jnp.zeros((4, 2), bool), jnp.zeros(4, bool), jnp.arange(4), {})


def fitted(timestep, enabled=True):
    normalizer = Normalizer.create(lane(timestep.obs, 0), observations=enabled, rewards=enabled)
    return normalizer.update(timestep)


def test_absent_agents_and_resets_stay_out_of_the_statistics():
    timestep = timesteps(-5.0)
    normalizer = fitted(timestep)
    obs = normalizer.observation(timestep.obs)
    np.testing.assert_allclose(obs.agent_state[1, :, 0], [-1, 0], atol=1e-6)
    np.testing.assert_allclose(obs.global_state.ravel(), [-1, -1, 1, 1], atol=1e-6)
    assert normalizer.reward_scale == pytest.approx(5)


def test_rewards_that_were_always_zero_keep_their_scale():
    assert fitted(timesteps(0.0)).reward_scale == 1


def test_a_constant_feature_that_moves_is_clipped():
    moments = Moments.empty(()).update(jnp.ones(4), jnp.ones(4, bool))
    assert moments.standardize(jnp.array([1.0, 2.0])).tolist() == [0, 10]


def test_normalisation_can_be_switched_off():
    timestep = timesteps(5.0)
    normalizer = fitted(timestep, enabled=False)
    chex.assert_trees_all_equal(normalizer.observation(timestep.obs), timestep.obs)
    assert normalizer.reward_scale == 1
