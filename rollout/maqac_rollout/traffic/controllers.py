"""Replay a scene under a feedback law. Arrays have one entry for each of its N recorded rows."""

import math
import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.branching import select
from maqac_envs.traffic.recording import Floats
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.traffic.simulation.slots import advance
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_known

_STIFFNESS = 2.0  # rad/s of the smooth controller's critically damped loop


class Law(NamedTuple):
    """a = feedforward + progress_gain (progress - s) + speed_gain (speed - v)."""

    feedforward: Floats
    progress_gain: Floats
    progress: Floats
    speed_gain: Floats
    speed: Floats


class Motion(NamedTuple):
    progress: Floats
    speed: Floats
    acceleration: Floats  # leads from this row to the next


def check_controller(controller: str, mu: float) -> None:
    require_known("controller", controller, ("smooth", "exact"))
    if isinstance(mu, bool) or not isinstance(mu, numbers.Real) or not 0 <= mu < math.inf:
        raise ValueError(f"mu must be a finite number of at least 0, not {mu!r}")
    if mu and controller != "exact":
        raise ValueError("mu belongs to the exact controller; choose that one, or leave mu out")


def replay(scene: Scene, controller: str, mu: float) -> Motion:
    """Drive every car over its recorded frames, with no bound on the acceleration."""
    cars, dt = scene.cars, scene.recording.dt
    first, last = (scene.row_frame == end[scene.row_car] for end in (cars.first, cars.last))
    law = _exact(scene, last, mu) if controller == "exact" else _smooth(scene, first, last)
    # Few lengths mean few compilations, however many recordings there are.
    rows = len(first)
    padding = 8 ** max(math.ceil(math.log(rows, 8)), 4) - rows
    inputs = jax.tree.map(
        lambda x: np.pad(x, (0, padding)), (law, first, cars.progress, cars.speed)
    )
    with jax.enable_x64(True):  # the exact law multiplies an error in progress by 200
        motion = Motion(*(np.asarray(x)[:rows] for x in _scan(inputs, dt)))
    if controller == "exact":
        return motion
    # A label should say what the car did, and a standing car does not brake.
    return motion._replace(acceleration=np.maximum(motion.acceleration, -motion.speed / dt) + 0.0)


def _exact(scene: Scene, last: Floats, mu: float) -> Law:
    """a = 2 (r[k + 1] - s - v dt) / (dt^2 + 4 mu / dt^2), or 0 on a car's last frame."""
    dt, zeros = scene.recording.dt, np.zeros(len(last))
    gain = np.where(last, 0, 2 / (dt**2 + 4 * mu / dt**2))
    return Law(zeros, gain, np.roll(scene.cars.progress, -1), gain * dt, zeros)


def _smooth(scene: Scene, first: Floats, last: Floats) -> Law:
    """a = dv_rec / dt + 4 (s_rec - s) + 4 (v_rec - v), on the smoothed recording."""
    cars, dt = scene.cars, scene.recording.dt
    change = (np.roll(cars.speed, -1) - cars.speed) / dt
    # A last frame has no next one, and a label of 0 there would teach a clone to stop speeding up.
    change = np.where(last, np.where(first, 0, np.roll(change, 1)), change)
    stiffness = np.full(len(last), min(_STIFFNESS, 0.5 / dt))  # stable at slow frame rates too
    return Law(change, stiffness**2, cars.progress, 2 * stiffness, cars.speed)


@jax.jit
def _scan(inputs: tuple[Law, Array, Array, Array], dt: Array) -> Motion:
    """Cars that follow a recording ignore each other, so one scan takes them one after another."""

    def step(state: ArrayTree, row: ArrayTree) -> tuple[ArrayTree, Motion]:
        law, enters, *entry = row
        progress, speed = select(enters, tuple(entry), state)
        correction = (law.progress - progress) * law.progress_gain
        acceleration = correction + (law.speed - speed) * law.speed_gain + law.feedforward
        return advance(progress, speed, acceleration, dt), Motion(progress, speed, acceleration)

    return jax.lax.scan(step, (jnp.zeros(()), jnp.zeros(())), inputs)[1]
