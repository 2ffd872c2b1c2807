"""What one car sees of the M others. Nothing here depends on their order."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.entities import Entities
from maqac_envs.traffic.recording import wrap_angle
from maqac_envs.traffic.simulation.cars import AnyArray, Bodies

RAW_PATH = np.arange(10, 201, 10, dtype=np.float32)  # m ahead
NEAR_PATH = np.arange(0, 41, 2, dtype=np.float32)
_SHOWN = np.array([1, 2, 4, 6, 8, 11, 15, 20], np.int32)  # points of NEAR_PATH that are features
SIGHT = 40.0  # m
_NEIGHBOURS = 5
_WATCHED = 10  # the nearest cars, whose courses are searched for conflicts
_CONFLICTS = 2
_COURSE = np.arange(0, 29, 4, dtype=np.float32)  # m along another car's present arc
_CLEARANCE = 2.5  # m between a course and the path, below which they conflict

EGO_ENTITIES = (
    Entities(name="conflicts", start=31, count=_CONFLICTS, size=6),
    Entities(name="neighbours", start=43, count=_NEIGHBOURS, size=8, offset=(1, 2)),
)


def state_of(bodies: Bodies) -> AnyArray:
    """[..., 5]: x, y, v, psi and `intersim`'s psidot, which is minus the curvature."""
    x, y, heading, curvature = (bodies.pose[..., index] for index in range(4))
    columns = [x, y, bodies.speed, wrap_angle(heading), -curvature]
    return x.__array_namespace__().stack(columns, axis=-1)


def relative_state(own: AnyArray, other: AnyArray) -> AnyArray:
    """[..., 6] from two states: other minus own x, y, v cos psi, v sin psi, psi and psidot."""
    xp = own.__array_namespace__()

    def expand(state: AnyArray) -> list[AnyArray]:
        x, y, speed, psi, psidot = (state[..., index] for index in range(5))
        return [x, y, speed * xp.cos(psi), speed * xp.sin(psi), psi, psidot]

    columns = [b - a for a, b in zip(expand(own), expand(other), strict=True)]
    return xp.stack([*columns[:4], wrap_angle(columns[4]), columns[5]], axis=-1)


def raw_view(
    own: Bodies, path: Array, others: Bodies, seen: Array, origin: Array
) -> dict[str, Array]:
    """`intersim`'s observation in world axes, for `path` [20, 4] at RAW_PATH and `seen` [M]."""
    state = state_of(own)
    return {
        "state": state.at[:2].add(origin),
        "relative_state": jnp.where(seen[:, None], relative_state(state, state_of(others)), 0),
        "relative_mask": seen,
        "path_x": path[:, 0] + origin[0],
        "path_y": path[:, 1] + origin[1],
    }


def ego_view(own: Bodies, path: Array, others: Bodies, seen: Array) -> Array:
    """Features of about unit size in the car's own frame, for `path` [21, 4] at NEAR_PATH."""
    path, others = _in_frame(own, path), others._replace(pose=_in_frame(own, others.pose))
    shown, ahead = path[_SHOWN], NEAR_PATH[_SHOWN]
    gap, closing, on_path = _leader(own, path, others, seen)

    x, y = others.pose[:, 0], others.pose[:, 1]
    distance = jnp.hypot(x, y)
    seen &= distance < SIGHT
    # Cars at one distance are told apart by their place, and never by their slot.
    nearest, found = _least(distance + 1e-3 * x + 3e-4 * y, seen, _WATCHED)
    near = others.take(nearest)
    features = [
        jnp.stack([own.speed / 5, own.size[0] / 5, own.size[1] / 2]),
        jnp.stack([shown[:, 0] / ahead, 2 * shown[:, 1] / ahead, _bend(shown[:, 3])], axis=-1),
        jnp.stack([gap < SIGHT, gap / 20, 5 / (jnp.maximum(gap, 0) + 2.5), closing / 3]),
        _conflicts(path, near, found & ~on_path[nearest]),
        _neighbours(near.take(slice(_NEIGHBOURS)), found[:_NEIGHBOURS]),
    ]
    return jnp.concatenate([part.ravel() for part in features]).astype(jnp.float32)


def leader(own: Bodies, path: Array, others: Bodies, seen: Array) -> tuple[Array, Array]:
    """The gap to the next car on `path`, at most 40 m, and the speed at which it closes."""
    others = others._replace(pose=_in_frame(own, others.pose))
    return _leader(own, _in_frame(own, path), others, seen)[:2]


def _in_frame(own: Bodies, pose: Array) -> Array:
    x, y, heading = (pose[:, index] - own.pose[index] for index in range(3))
    cos, sin = jnp.cos(own.pose[2]), jnp.sin(own.pose[2])
    return jnp.stack([x * cos + y * sin, y * cos - x * sin, heading, pose[:, 3]], axis=-1)


def _bend(curvature: Array) -> Array:
    return jnp.clip(10 * curvature, -3, 3)


def _least(cost: Array, valid: Array, count: int) -> tuple[Array, Array]:
    """Indices [count] of the valid entries of least cost, and which of them exist."""
    score = jnp.where(valid, -cost, -jnp.inf)
    score = jnp.pad(score, (0, max(count - len(cost), 0)), constant_values=-jnp.inf)
    best, index = jax.lax.top_k(score, count)
    return jnp.minimum(index, len(cost) - 1), best > -jnp.inf


def _squared_distances(path: Array, x: Array, y: Array) -> Array:
    return (x[..., None] - path[:, 0]) ** 2 + (y[..., None] - path[:, 1]) ** 2


def _project(path: Array, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """How far along `path` points lie, how far off it, and the path's heading there."""
    # The index rides in the low digits of the distance, since argmin is many times slower on a CPU.
    rank = (jnp.minimum(_squared_distances(path, x, y), 1e4) * 1e3).astype(jnp.int32)
    index = (rank * len(path) + jnp.arange(len(path), dtype=jnp.int32)).min(axis=-1) % len(path)
    nearest, spacing = path[index], float(NEAR_PATH[1])
    cos, sin = jnp.cos(path[:, 2])[index], jnp.sin(path[:, 2])[index]
    x, y = x - nearest[..., 0], y - nearest[..., 1]
    along = x * cos + y * sin
    off = jnp.hypot(y * cos - x * sin, jnp.maximum(jnp.abs(along) - spacing, 0))
    return index.astype(x.dtype) * spacing + along, off, nearest[..., 2]


def _leader(own: Bodies, path: Array, others: Bodies, seen: Array) -> tuple[Array, Array, Array]:
    along, off, heading = _project(path, others.pose[:, 0], others.pose[:, 1])
    cos, sin = jnp.cos(others.pose[:, 2] - heading), jnp.sin(others.pose[:, 2] - heading)
    length, width = others.size.T
    reach = (own.size[0] + length * jnp.abs(cos) + width * jnp.abs(sin)) / 2
    sweep = (own.size[1] + length * jnp.abs(sin) + width * jnp.abs(cos)) / 2
    on_path = seen & (along > 0) & (off < sweep + 0.2)
    gaps = jnp.where(on_path, along - reach, SIGHT)
    index = jnp.argmin(gaps)
    gap = jnp.minimum(gaps[index], SIGHT)
    return gap, jnp.where(gap < SIGHT, own.speed - (others.speed * cos)[index], 0), on_path


def _course(cars: Bodies, distance: Array) -> tuple[Array, Array]:
    """x, y [K, Q] after each of K cars has held its curvature for `distance` [K, Q] or [Q]."""
    x, y, heading, curvature = cars.pose.T[..., None]
    half_turn = curvature * distance / 2
    chord = distance * jnp.sinc(half_turn / jnp.pi)
    return x + chord * jnp.cos(heading + half_turn), y + chord * jnp.sin(heading + half_turn)


def _conflicts(path: Array, cars: Bodies, valid: Array) -> Array:
    """[_CONFLICTS, 6] for the cars that will soonest cut into the path ahead."""
    off = jnp.sqrt(_squared_distances(path, *_course(cars, jnp.asarray(_COURSE))).min(axis=-1))
    # The course is clear up to where `off` first falls below the clearance, between two samples.
    before, after = off[:, :-1], off[:, 1:]
    share = jnp.clip((before - _CLEARANCE) / jnp.maximum(before - after, 1e-3), 0, 1)
    crossing = _COURSE[:-1] + share * _COURSE[1]
    theirs = jnp.where(after < _CLEARANCE, crossing, SIGHT).min(axis=-1)
    ours = _project(path, *_course(cars, theirs[:, None]))[0][:, 0]
    seconds = theirs / (cars.speed + 1)
    index, found = _least(seconds, valid & (theirs < SIGHT) & (ours > 0), _CONFLICTS)
    side = jnp.tanh(cars.pose[:, 1] / 3)
    columns = [jnp.ones_like(ours), ours / 15, theirs / 15, cars.speed / 5, 2 / (seconds + 1), side]
    return jnp.where(found[:, None], jnp.stack(columns, axis=-1)[index], 0)


def _neighbours(cars: Bodies, found: Array) -> Array:
    """[_NEIGHBOURS, 8], the nearest first."""
    x, y, heading, curvature = cars.pose.T
    place = [x / 15, y / 15, jnp.cos(heading), jnp.sin(heading)]
    columns = [jnp.ones_like(x), *place, cars.speed / 5, _bend(curvature), cars.size[:, 0] / 5]
    return jnp.where(found[:, None], jnp.stack(columns, axis=-1), 0)
