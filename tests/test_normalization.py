import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac.envs import Entities, EnvSpec, Observation, TimeStep
from maqac.learners.moments import Moments
from maqac.training.normalization import Normalizer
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
    np.testing.assert_allclose(moments.deviation**2, kept.var(axis=0), atol=1e-3)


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


def unit(normalizer, reward=1.0):
    return reward / float(normalizer.reward.scaled(jnp.float32(reward), 0.9, 0.9, 1))


def test_absent_agents_and_resets_stay_out_of_the_statistics():
    timestep = timesteps(-5.0)
    normalizer = fitted(timestep)
    obs = normalizer.observation(timestep.obs)
    np.testing.assert_allclose(obs.agent_state[1, :, 0], [-1, 0], atol=1e-6)
    np.testing.assert_allclose(obs.global_state.ravel(), [-1, -1, 1, 1], atol=1e-6)
    assert unit(normalizer) == pytest.approx(5)


def test_rewards_that_were_always_zero_keep_their_scale():
    assert unit(fitted(timesteps(0.0))) == 1


def seen(chunks):
    moments = Moments.empty(chunks.shape[2:])
    for x in chunks:
        moments = update(moments, x, np.ones(len(x), bool))
    return moments


def test_each_feature_may_have_any_scale_and_offset():
    scales = np.array([1, 1e-6, 1e-30, 1e18, 1e37, 1, 1e-20])
    offsets = np.array([0, 0, 0, 0, 0, 1e5, -1e-16])
    raw = np.random.default_rng(0).normal(size=(40, 6, 7))
    chunks = (raw * scales + offsets).astype(np.float32)
    exact = chunks.astype(np.float64)
    expected = (exact - exact.mean((0, 1))) / exact.std((0, 1))
    found = seen(chunks).standardize(chunks)
    np.testing.assert_allclose(found[..., :5], expected[..., :5], atol=1e-5)
    np.testing.assert_allclose(found, expected, atol=0.03)  # a mean is a float32 too


def test_a_feature_that_never_varied_gives_zero_and_one_that_hardly_did_is_clipped():
    constants = np.array([0, 0.1, -1e-30, 1e37, 12345.678, 1, 0.1], np.float32)
    chunks = np.tile(constants, (3, 6, 1))
    chunks[1, 0, 5], chunks[1, :3, 6] = 1.001, np.nextafter(constants[6], 1)
    moments = seen(chunks)
    assert not moments.standardize(constants)[:5].any()
    assert moments.standardize(constants + 1).tolist() == [0] * 5 + [10] * 2
    assert abs(moments.standardize(chunks)[..., 6]).max() < 0.25  # which is only rounding


def test_rounding_does_not_add_up_over_a_long_run():
    def more(_, moments):
        return moments.update(jnp.array([-0.3, 0.3, -0.7, 0.7]) + 2, jnp.ones(4, bool))

    moments = jax.lax.fori_loop(0, 300_000, more, Moments.empty(()))
    assert moments.deviation == pytest.approx(np.std([-0.3, 0.3, -0.7, 0.7]), rel=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e30])
def test_rewards_may_have_any_scale(scale):
    assert unit(fitted(timesteps(-5 * scale)), scale) / scale == pytest.approx(5)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_entities_share_their_scales_and_an_absent_one_stays_zero(scale):
    """One feature of its own, and two entities of (x, y, health). Agent 2 is never there."""
    group = Entities(name="others", start=1, count=2, size=3, offset=(0, 1))
    spec = EnvSpec(num_agents=3, action_size=1, entities=[group])
    raw = np.random.default_rng(0).normal(1, 2, (6, 3, 7))
    raw[::2, :, 4:] = 0
    features, active = (raw * scale).astype(np.float32), np.tile([True, True, False], (6, 1))
    obs = Observation(features, features, active[..., None], active)

    @jax.jit
    def normalized(obs):
        empty = Normalizer.create(lane(obs, 0), observations=True, rewards=False, entities_of=spec)
        return empty.update(jax.vmap(TimeStep.first)(obs)).observation(obs).agent_state

    found, raw = normalized(obs)[:, :2], raw[:, :2]
    own, others = raw[..., 0], raw[..., 1:].reshape(6, 2, 2, 3)
    sizes = np.sqrt([np.mean(others[..., :2] ** 2)] * 2 + [np.mean(others[..., 2] ** 2)])
    np.testing.assert_allclose(found[..., 0], (own - own.mean()) / own.std(), atol=1e-5)
    np.testing.assert_allclose(found[..., 1:], (others / sizes).reshape(6, 2, 6), rtol=1e-5)


def test_normalisation_can_be_switched_off():
    timestep = timesteps(5.0)
    normalizer = fitted(timestep, enabled=False)
    chex.assert_trees_all_equal(normalizer.observation(timestep.obs), timestep.obs)
    assert normalizer.reward is None
