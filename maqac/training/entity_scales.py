"""Input scales that keep the symmetry of an entity network."""

import math

import jax.numpy as jnp
import numpy as np

from maqac.moments import Moments
from maqac_envs.entities import Layout


def shared_over_slots(
    moments: list[Moments | None], shapes: list[tuple[int, ...]], layout: Layout
) -> list[Moments | None]:
    """The `moments` of leaves with these `shapes` [A, ...], made the same for all agents and slots.

    An entity's feature is divided by its root mean square, so an absent entity stays all zeros.
    The features of an `offset` share one scale, so that distances keep their meaning.
    """
    if not layout:
        return moments
    filled = [m or Moments.empty(shape) for m, shape in zip(moments, shapes, strict=True)]
    means, variances = (
        jnp.concatenate([getattr(m, name).reshape(len(m.mean), -1) for m in filled], axis=1)
        for name in ("mean", "variance")
    )
    mean = means.mean(axis=0)
    variance = (variances + (means - mean) ** 2).mean(axis=0)
    for group in layout:
        where = slice(group.features.start, group.features.stop)
        square = (variance + mean**2)[where].reshape(group.count, group.size).mean(axis=0)
        if group.offset:
            offset = np.array(group.offset)
            square = square.at[offset].set(square[offset].mean())
        mean, variance = (
            mean.at[where].set(0),
            variance.at[where].set(jnp.tile(square, group.count)),
        )
    ends = np.cumsum([math.prod(shape[1:]) for shape in shapes])[:-1]
    parts = zip(moments, shapes, jnp.split(mean, ends), jnp.split(variance, ends), strict=True)
    return [
        m and m.replace(mean=centre.reshape(shape[1:]), variance=spread.reshape(shape[1:]))
        for m, shape, centre, spread in parts
    ]
