import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac.networks import ContinuousMAQAC
from maqac.networks.precision import product
from tests.algorithms.batches import LEARNERS, made_up, update


def rounded(x):
    return x.astype(jnp.bfloat16).astype(np.float64)


@pytest.mark.parametrize("size", [3, 80])
def test_the_product_and_its_gradients_round_only_their_inputs(size):
    rng = np.random.default_rng(0)
    x, w, g = (
        rng.normal(size=shape).astype(np.float32) for shape in [(5, 70), (70, size), (5, size)]
    )
    y, pull_back = jax.vjp(lambda x, w: product(jnp.bfloat16, x, w), x, w)
    x, w, rounded_g = rounded(x), rounded(w), rounded(g)
    expected = x @ w, rounded_g @ w.T, x.T @ rounded_g
    for found, wanted in zip((y, *pull_back(g)), expected, strict=True):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_update_in_bfloat16_is_near_that_in_float32_and_has_the_same_state(learner):
    (exact, metrics), (rough, rough_metrics) = (
        jax.device_get(update(*made_up(learner, precision=kind)))
        for kind in ("float32", "bfloat16")
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(jax.tree.leaves(exact), jax.tree.leaves(rough))
    chex.assert_trees_all_close(metrics, rough_metrics, rtol=0.02, atol=0.02)
    assert metrics["critic_loss"] != rough_metrics["critic_loss"]


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match=r"precision.*float16"):
        ContinuousMAQAC(3, 3, 1, "regression", precision="float16")
