"""Pass a pytree from one program to the next as a few arrays.

A call spends some microseconds on each array that goes in or out, and a learner has over a hundred.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maqac_envs.fusion import stored
from maqac_envs.types import ArrayTree

Bundle = list[Any]  # the small float32 arrays end to end, and then each of the others

_SMALL = 2**15  # numbers; to copy more takes longer than to pass an array


class Bundler:
    """For pytrees with the shapes of `like`. Outside a trace, NumPy does the work."""

    def __init__(self, like: ArrayTree) -> None:
        leaves, self._structure = jax.tree.flatten(like)
        self._small = {
            index: x
            for index, x in enumerate(leaves)
            if x.dtype == np.float32 and not x.weak_type and x.size <= _SMALL
        }

    def join(self, tree: ArrayTree) -> Bundle:
        leaves = jax.tree.leaves(tree)
        xp = jnp if any(isinstance(x, jax.core.Tracer) for x in leaves) else np
        flat = [xp.asarray(leaves[index]).ravel() for index in self._small]
        others = [x for index, x in enumerate(leaves) if index not in self._small]
        return [xp.concatenate([np.zeros(0, np.float32), *flat]), *others]

    def split(self, bundle: Bundle) -> ArrayTree:
        joined, *leaves = bundle
        sizes = [x.size for x in self._small.values()]
        ends = list(itertools.accumulate(sizes))
        if isinstance(joined, jax.core.Tracer):
            # Slices whose starts XLA does not know share their code, and so compile far sooner.
            starts = stored([jnp.int32(end - size) for end, size in zip(ends, sizes, strict=True)])
            parts: list[Any] = [
                jax.lax.dynamic_slice(joined, [start], [size], allow_negative_indices=False)
                for start, size in zip(starts, sizes, strict=True)
            ]
        else:
            parts = np.split(np.asarray(joined), ends)[:-1]
        for (index, like), part in zip(self._small.items(), parts, strict=True):
            leaves.insert(index, part.reshape(like.shape))
        return jax.tree.unflatten(self._structure, leaves)
