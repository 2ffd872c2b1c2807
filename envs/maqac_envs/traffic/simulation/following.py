"""The Intelligent Driver Model, and cars that replay their recording but brake by it.

Such a car keeps to its recorded route and never goes faster than it did at the same place. Braking
slows its own clock, so it makes the rest of its recorded drive late.

Shapes: A slots, P points on the path ahead.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.fusion import stored
from maqac_envs.traffic.simulation.cars import Cars
from maqac_envs.traffic.simulation.slots import TrafficState, strayed

DESIRED_SPEED = 8.0  # m/s
ACCELERATION = 1.5  # m/s^2
_BRAKING = 2.0  # m/s^2 that are comfortable
_HARDEST_BRAKING = 10.0  # m/s^2
_STANDING_GAP = 2.0  # m
_HEADWAY = 1.2  # s

_POINTS = np.arange(1, 12, dtype=np.float32)
_SPACING, _SPACING_SECONDS = 2.0, 0.3  # between the points: metres, or more at speed
_SAME_WAY = float(np.cos(np.radians(30)))
_CLEARANCE = 0.2  # m beside a car's body


def pressure(speed: Array, gap: Array, closing: Array) -> Array:
    """((s_0 + max(0, v T + v dv / (2 sqrt(a_max b)))) / gap)^2, the IDM's reason to brake."""
    dynamic = speed * _HEADWAY + speed * closing / (2 * (ACCELERATION * _BRAKING) ** 0.5)
    return ((_STANDING_GAP + jnp.maximum(dynamic, 0)) / jnp.maximum(gap, 0.1)) ** 2


def axes_of(cars: Cars) -> Array:
    """[poses, 4]: x, y and the heading's cosine and sine, which cost too much in every step."""
    x, y, heading = np.asarray(cars.poses).T[:3]
    with jax.ensure_compile_time_eval():
        return jnp.asarray(np.column_stack([x, y, np.cos(heading), np.sin(heading)]))


def replay(
    state: TrafficState, lag: Array, cars: Cars, axes: Array, dt: Array
) -> tuple[Array, Array, Array]:
    """The lag, progress and speed [A] one frame on, of cars that are `lag` frames late."""
    car = jnp.maximum(state.car, 0)

    def recorded(column: Array, lag: Array) -> Array:
        whole = jnp.ceil(lag)
        frame = state.frame + 1 - whole.astype(jnp.int32)
        before, after = (column[cars.row(car, frame + later)] for later in (0, 1))
        between: Array = before + (whole - lag) * (after - before)
        return between

    urge, wanted = _pressure_ahead(state, cars, axes), recorded(cars.speed, lag)
    change = jnp.maximum(ACCELERATION * (1 - urge), -_HARDEST_BRAKING) * dt
    allowed = jnp.maximum(state.speed + change, 0)
    held_back = ((urge > 0) | (lag > 0)) & (allowed < wanted)
    lag += jnp.where(held_back, 1 - allowed / jnp.where(held_back, wanted, 1), 0)
    return lag, recorded(cars.progress, lag), jnp.where(held_back, allowed, wanted)


def _pressure_ahead(state: TrafficState, cars: Cars, axes: Array) -> Array:
    """[A]: the most from any car that is on the own path and heads its way; 0 if there is none.

    Two cars that both keep to the recording ignore each other, however close they were.
    """
    car, speed = jnp.maximum(state.car, 0), state.speed
    spacing = jnp.maximum(_SPACING, speed * _SPACING_SECONDS)
    ahead = _POINTS[:, None] * spacing  # [P, A]
    path, other = (_at(cars, axes, car, state.progress + x) for x in (ahead, 0))
    (length, width), off = cars.size[car].T, strayed(state, cars)
    path, other, length, width, off = stored((path, other, length, width, off))

    # [P, A others, A followers]
    x, y, cos, sin = (column[:, None] for column in path)
    x, y = other[0][:, None] - x, other[1][:, None] - y
    along, across = x * cos + y * sin, y * cos - x * sin
    on_path = (abs(along) < 0.6 * spacing) & (abs(across) < _both(width) + _CLEARANCE)
    on_path &= other[2][:, None] * cos + other[3][:, None] * sin > _SAME_WAY
    distance = jnp.where(on_path, ahead[:, None] + along, jnp.inf).min(axis=0)

    # Two cars side by side could each wait for the other, so a leader is half a length ahead.
    leads = (distance > _both(length) / 2) & (off | off[:, None]) & state.present[:, None]
    urge = pressure(speed, distance - _both(length), speed - speed[:, None])
    return jnp.where(leads & (car != car[:, None]), urge, 0).max(axis=0)


def _at(cars: Cars, axes: Array, car: Array, progress: Array) -> tuple[Array, ...]:
    """The four `axes` at `progress`, straight on from the route's nearest pose."""
    apart = jnp.maximum(cars.route_length[car], 1e-6) / cars.segments[car]
    nearest = jnp.round(progress / apart).clip(0, cars.segments[car])
    x, y, cos, sin = jnp.unstack(axes[cars.first_pose[car] + nearest.astype(jnp.int32)], axis=-1)
    beyond = progress - nearest * apart
    return x + beyond * cos, y + beyond * sin, cos, sin


def _both(size: Array) -> Array:
    """[A, A]: the distance between the centres of two cars that touch."""
    return (size + size[:, None]) / 2
