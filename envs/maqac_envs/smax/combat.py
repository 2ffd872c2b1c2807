"""Moving, shooting and jostling. Shapes: N units, and then any axes of lanes."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs.smax.lanes import places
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
    aimed_at = orders.target[:, None] == places(count, target)[None]  # [shooter, target, ...]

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
        dealt = jax.lax.optimization_barrier(jnp.where(fires, stats.damage, 0))
        health = jnp.maximum(health - _sum(jnp.where(aimed_at, dealt[:, None], 0)), 0)
        x, y = (
            jnp.where(alive, jnp.clip(at + heading * stats.speed * TICK, 0, SIDE), at)
            for at, heading in [(x, orders.east), (y, orders.north)]
        )
        health = jnp.where((x <= 0) | (y <= 0) | (x >= SIDE) | (y >= SIDE), 0, health)
        x, y, health = jax.lax.optimization_barrier((x, y, health))
        return Bodies(*pushed_apart(x, y, health > 0, stats.radius), health, cooldown), None

    return jax.lax.scan(tick, bodies, jitter)[0]


def pushed_apart(x: Array, y: Array, alive: Array, radius: Array) -> tuple[Array, Array]:
    """Each of two living units that overlap gives way by half of the overlap."""
    east, north = x[None] - x[:, None], y[None] - y[:, None]  # [pusher, pushed, ...]
    depth = (radius[None] + radius[:, None]) / (length(east, north) + 1e-6) - 1
    depth = jnp.where(alive[None] & alive[:, None], jnp.maximum(depth, 0), 0)
    depth = jax.lax.optimization_barrier(depth)
    return x + _sum(east * depth) / 2, y + _sum(north * depth) / 2


def length(east: Array, north: Array) -> Array:
    return jnp.sqrt(east * east + north * north)


def _sum(terms: Array) -> Array:
    """Over the first axis, written out: XLA vectorises this, and not a fused reduction."""
    total: Array = functools.reduce(operator.add, jax.lax.split(terms, [1] * len(terms)))[0]
    return total
