import json

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from maqac_envs import layouts

ARRAYS = st.builds(
    np.ones, st.lists(st.integers(1, 3), max_size=3), st.sampled_from(["float32", "uint8", "bool"])
)
TREES = st.recursive(
    ARRAYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(TREES)
def test_a_layout_survives_json(tree):
    back = layouts.zeros_from_json(json.loads(json.dumps(layouts.to_json(tree))))
    assert jax.tree.structure(back) == jax.tree.structure(tree)
    for found, leaf in zip(jax.tree.leaves(back), jax.tree.leaves(tree), strict=True):
        assert (found.shape, found.dtype) == (leaf.shape, leaf.dtype)
