"""A pytree comes out of its bundle as it went in."""

import chex
import jax
import numpy as np
import pytest

from maqac.runs.execution.bundles import Bundler


def random_tree(seed):
    rng = np.random.default_rng(seed)
    shapes = [tuple(rng.integers(0, 4, rng.integers(0, 4))) for _ in range(12)] + [(200, 200)]
    dtypes = rng.choice(["float32", "float32", "int32", "bool"], len(shapes))
    arrays = [np.asarray(100 * rng.normal(size=x), y) for x, y in zip(shapes, dtypes, strict=True)]
    return {"one": arrays[:5], "none": None, "other": {"nan": np.float32("nan"), "x": arrays[5:]}}


@pytest.mark.parametrize("tree", [*map(random_tree, range(4)), {"count": np.int32(3)}, None])
def test_either_side_of_a_program_opens_what_the_other_has_joined(tree):
    bundler = Bundler(jax.eval_shape(lambda x: x, tree))
    bundle = bundler.join(tree)
    apart = [x for x in jax.tree.leaves(tree) if x.dtype != "float32" or x.shape == (200, 200)]
    assert len(bundle) == 1 + len(apart)
    for found in jax.jit(bundler.split)(bundle), bundler.split(jax.jit(bundler.join)(tree)):
        chex.assert_trees_all_equal(found, tree, strict=True)


def test_keys_and_weakly_typed_numbers_keep_their_types():
    tree = jax.jit(lambda: (jax.random.key(1), 0.5, np.float32(2)))()
    bundler = Bundler(jax.eval_shape(lambda x: x, tree))
    found = jax.jit(bundler.split)(bundler.join(tree))
    assert list(map(jax.typeof, found)) == list(map(jax.typeof, tree))
    assert all(x == y for x, y in zip(found, tree, strict=True))
