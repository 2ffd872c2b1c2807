"""Moving, shooting and jostling. Shapes: N units, and then any axes of lanes."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.fusion import stored
from maqac_envs.smax.batch_axes import places
from maqac_envs.smax.maps import SIDE, TICK, Stats


class Bodies(NamedTuple):
    x: Array
    y: Array
    health: Array  # 0 for the dead
    cooldown: Array


class Orders(NamedTuple):
    """What the units do for all the ticks of a step."""

    east: Array
    north: Array
    target: Array  # int32: a unit, or -1


def fight(bodies: Bodies, stats: Stats, orders: Orders, jitter: Array) -> Bodies:
    """One tick for each row of `jitter` [T, N, ...], which is added to the time of a reload."""
    count = len(bodies.x)
    target = jnp.maximum(orders.target, 0)
    units = places(count, target)

    def tick(bodies: Bodies, jitter: Array) -> tuple[Bodies, None]:
        x, y, health, cooldown = bodies
        alive = health > 0
        their_x, their_y, their_health = (
            jnp.take_along_axis(of, target, axis=0, mode="promise_in_bounds")
            for of in (x, y, health)
        )
        fires = (length(x - their_x, y - their_y) < stats.reach) & (cooldown <= 0)
        fires &= (orders.target >= 0) & alive & (their_health > 0)
        cooldown += jnp.where(fires, stats.reload + jitter - cooldown, -TICK)
        dealt = stored(jnp.where(fires, stats.damage, 0))
        hits = (jnp.where(aim == units, harm, 0) for aim, harm in _rows(target, dealt))
        health = jnp.maximum(health - sum(hits), 0)
        x, y = (
            jnp.where(alive, jnp.clip(at + heading * stats.speed * TICK, 0, SIDE), at)
            for at, heading in [(x, orders.east), (y, orders.north)]
        )
        health = jnp.where((x <= 0) | (y <= 0) | (x >= SIDE) | (y >= SIDE), 0, health)
        x, y, health = stored((x, y, health))
        return Bodies(*pushed_apart(x, y, health > 0, stats.radius), health, cooldown), None

    return jax.lax.scan(tick, bodies, jitter)[0]


def pushed_apart(x: Array, y: Array, alive: Array, radius: Array) -> tuple[Array, Array]:
    """Each of two living units that overlap gives way by half of the overlap."""
    radius = stored(jnp.where(alive, radius, -SIDE))  # which overlaps nobody
    depth = (radius + radius[:, None]) / (length(x - x[:, None], y - y[:, None]) + 1e-6)
    depth = stored(jnp.maximum(depth - 1, 0))  # [pusher, pushed, ...]
    x, y = (at + sum((at - its) * by for its, by in _rows(at, depth)) / 2 for at in (x, y))
    return x, y


def length(east: Array, north: Array) -> Array:
    return jnp.sqrt(east * east + north * north)


def _rows(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """For sums that are written out: XLA vectorises those, and not a fused reduction."""
    return zip(*map(jnp.unstack, arrays), strict=True)
