import jax
import numpy as np
import pytest
import scipy.stats

from maqac_envs import keys
from tests.probes import Probe, small_trainer

KINDS = {
    "typed": lambda: jax.random.key(0),
    "raw": lambda: jax.random.PRNGKey(0),
    "rbg": lambda: jax.random.key(0, impl="rbg"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_split_keeps_the_kind_of_key_and_repeats_none(kind):
    key = KINDS[kind]()
    ours, usual = keys.split(key, (50, 3)), jax.random.split(key, (50, 3))
    assert (ours.shape, ours.dtype) == (usual.shape, usual.dtype)
    assert len(np.unique(jax.random.key_data(ours).reshape(150, -1), axis=0)) == 150


def test_draws_from_sibling_keys_are_normal_and_unrelated():
    siblings = keys.split(jax.random.key(0), 4)
    draws = jax.vmap(lambda key: jax.random.normal(keys.quick(key), (5000,)))(siblings)
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.05


def test_an_env_gets_keys_that_every_distribution_takes():
    class Arrivals(Probe):
        def step(self, key, state, action):
            state, timestep = super().step(key, state, action)
            return state, timestep.replace(reward=timestep.reward * jax.random.poisson(key, 3.0))

    state = small_trainer(Arrivals(), warmup_steps=800).init(jax.random.key(0))
    assert state.normalizer.reward.mean == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int32", "uint64", "int64"])
def test_the_high_word_of_a_product_is_pythons(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 40, dtype)
    x[:2] = limits.min, limits.max
    with jax.enable_x64(limits.bits == 64):
        found = jax.lax.mulhi(x[:, None], x[None])
    assert found.tolist() == [[a * b >> limits.bits for b in x.tolist()] for a in x.tolist()]
