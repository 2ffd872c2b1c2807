import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac.networks import ContinuousMAQAC
from maqac.networks.kernels import product
from tests.learners.batches import LEARNERS, made_up, update


def rounded(x):
    return x.astype(jnp.bfloat16).astype(np.float64)


def product_and_gradients(x, w, g):
    y, pull_back = jax.vjp(lambda x, w: product(jnp.bfloat16, x, w), x, w)
    return y, *pull_back(g)


# Compiled as a whole and at the sizes of training, since that decides which kernels XLA picks.
@pytest.mark.parametrize("copies", [(), (2,)])
@pytest.mark.parametrize(
    ("sizes", "tolerance"),  # longer sums gather more of float32's rounding
    [((5, 70, 3), 1e-5), ((5, 70, 80), 1e-5), ((256, 113, 64), 1e-4), ((256, 64, 128), 1e-4)],
)
def test_the_product_and_its_gradients_round_only_their_inputs(copies, sizes, tolerance):
    rng, (rows, inputs, outputs) = np.random.default_rng(0), sizes
    shapes = (rows, inputs), (inputs, outputs), (rows, outputs)
    arrays = [rng.normal(size=(*copies, *shape)).astype(np.float32) for shape in shapes]
    compiled = jax.jit(jax.vmap(product_and_gradients) if copies else product_and_gradients)
    x, w, g = (np.asarray(rounded(array)) for array in arrays)
    expected = x @ w, g @ w.swapaxes(-1, -2), x.swapaxes(-1, -2) @ g
    for found, wanted in zip(compiled(*arrays), expected, strict=True):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, wanted, atol=tolerance)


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
