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
    draws = jax.vmap(lambda key: jax.random.normal(keys.philox(key), (5000,)))(siblings)
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.05


def test_an_env_gets_keys_that_every_distribution_takes():
    class Arrivals(Probe):
        def step(self, key, state, action):
            state, timestep = super().step(key, state, action)
            return state, timestep.replace(reward=timestep.reward * jax.random.poisson(key, 3.0))

    state = small_trainer(Arrivals(), warmup_steps=800).init(jax.random.key(0))
    assert state.normalizer.reward.mean == pytest.approx(3, abs=0.25)


def draws(key):
    children = jax.random.split(key, (2, 3))
    widths = ["uint8", "uint16", "uint32", jax.dtypes.canonicalize_dtype("uint64")]
    return (
        jax.random.key_data(children),
        jax.random.key_data(jax.random.fold_in(key, 2**32 - 1)),
        jax.vmap(lambda n: jax.random.bits(jax.random.fold_in(key, n)))(np.arange(3)),
        jax.vmap(jax.vmap(lambda child: jax.random.normal(child, (4, 1))), 1)(children),
        jax.random.bits(key, (0, 2)),
        [jax.random.bits(key, (3, 1, 5), dtype) for dtype in widths],
    )


@pytest.mark.parametrize("x64", [False, True])
def test_the_streams_are_those_of_jaxs_own_philox(x64):
    """Stored runs were drawn with JAX's, and must go on as they would have."""
    words = np.random.default_rng(0).integers(0, 2**32, (20, 2), np.uint32)
    words[:2] = [[0], [2**32 - 1]]
    with jax.enable_x64(x64):
        ours = keys.philox(jax.random.wrap_key_data(words))
        theirs = jax.random.wrap_key_data(words, impl="philox4x32")
        found, expected = map(jax.jit(jax.vmap(draws)), (ours, theirs))
        jax.tree.map(np.testing.assert_array_equal, found, expected)
        assert jax.random.bits(ours[5]) == jax.random.bits(theirs[5])  # outside jit
