"""Who stands where when a battle begins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.smax.maps import SIDE, UNITS, Map

_SCATTER = 2.0  # around a group's centre
_CORNERS = np.array([[0, 0], [0, SIDE], [SIDE, 0], [SIDE, SIDE]], np.float32)


def draw(key: Array, map: Map) -> tuple[Array, Array]:
    """The positions [N, 2], which may overlap, and the types [N]."""
    key, allies_key, enemies_key = jax.random.split(jax.random.split(key)[1], 3)
    if map.types is not None:
        sides = [(allies_key, map.allies, SIDE / 4), (enemies_key, map.enemies, 3 * SIDE / 4)]
        groups = [_scattered(own, count) + np.array([x, SIDE / 2], "f4") for own, count, x in sides]
        return jnp.concatenate(groups), jnp.array(map.types, jnp.uint8)
    key, positions_key = jax.random.split(key)
    types = _any_of(jax.random.split(jax.random.split(key)[1])[1], len(UNITS), map.allies)
    choice_key, surrounded_key, mirrored_key = jax.random.split(positions_key, 3)
    positions = jnp.where(
        jax.random.uniform(choice_key, dtype=jnp.float32) < 0.5,
        _surrounded(surrounded_key, map.allies),
        _mirrored(mirrored_key, map.allies),
    )
    return positions, jnp.tile(types, 2).astype(jnp.uint8)


def _mirrored(key: Array, count: int) -> Array:
    """The allies anywhere in the west, and the enemies at their mirror images."""
    half = np.array([SIDE / 2, SIDE], np.float32)
    allies = jax.random.uniform(jax.random.split(key)[1], (count, 2), jnp.float32, 0, half)
    return jnp.concatenate([allies, allies.at[:, 0].set(SIDE - allies[:, 0])])


def _surrounded(key: Array, count: int) -> Array:
    """One side in the middle, and the other in four groups on the diagonals."""
    key, if_inside, if_outside = jax.random.split(key, 3)
    allies_are_inside = jax.random.randint(key, (), 0, 2, jnp.int32) == 1
    inner, groups, spots, outer = chain(jax.lax.select(allies_are_inside, if_inside, if_outside), 4)
    inward = jax.random.uniform(spots, (4, 1), jnp.float32)
    centres = inward * (SIDE / 2) + (1 - inward) * _CORNERS
    inside = SIDE / 2 + _scattered(inner, count)
    outside = centres[_any_of(groups, 4, count)] + _scattered(outer, count)
    sides = jnp.stack([inside, outside])
    return jnp.where(allies_are_inside, sides, sides[::-1]).reshape(-1, 2)


def chain(key: Array, length: int) -> Array:
    """The keys that come from splitting `key` in two again and again, keeping the first half."""
    return jax.lax.scan(lambda key, _: tuple(jax.random.split(key)), key, length=length)[1]


def _scattered(key: Array, count: int) -> Array:
    return jax.random.uniform(key, (count, 2), jnp.float32, -_SCATTER, _SCATTER)


def _any_of(key: Array, choices: int, count: int) -> Array:
    return jax.random.categorical(key, jnp.zeros(choices, jnp.float32), shape=(count,))
