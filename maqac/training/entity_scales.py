"""Input scales that keep the symmetry of an entity network."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from maqac.learners.moments import Moments, root_mean_square
from maqac.training.outliers import Screened
from maqac_envs.entities import Layout


def shared_over_slots(
    moments: Sequence[Moments | None], shapes: list[tuple[int, ...]], layout: Layout
) -> Sequence[Moments | None]:
    """The `moments` of leaves with these `shapes` [A, ...], made the same for all agents and slots.

    An entity's feature is divided by its root mean square, so an absent entity stays all zeros.
    The features of an `offset` share one scale, so that distances keep their meaning.
    """
    if not layout:
        return moments
    filled = [m or Screened.empty(shape) for m, shape in zip(moments, shapes, strict=True)]
    flat = jax.tree.map(lambda *xs: jnp.hstack([x.reshape(len(x), -1) for x in xs]), *filled)
    pooled = flat.pooled()
    mean, deviation, magnitude = pooled.mean, pooled.deviation, pooled.magnitude
    for group in layout:
        where = slice(group.features.start, group.features.stop)
        scale = root_mean_square(magnitude[where].reshape(group.count, group.size))
        if group.offset:
            offset = np.array(group.offset)
            scale = scale.at[offset].set(root_mean_square(scale[offset]))
        mean = mean.at[where].set(0)
        deviation = deviation.at[where].set(jnp.tile(scale, group.count))
    ends = np.cumsum([math.prod(shape[1:]) for shape in shapes])[:-1]
    parts = zip(moments, shapes, jnp.split(mean, ends), jnp.split(deviation, ends), strict=True)
    return [
        m and m.replace(mean=centre.reshape(shape[1:]), deviation=spread.reshape(shape[1:]))
        for m, shape, centre, spread in parts
    ]
