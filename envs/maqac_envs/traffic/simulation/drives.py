"""Whole drives of one car at a time, among cars that replay and brake for it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs.fusion import stored
from maqac_envs.traffic.simulation import following
from maqac_envs.traffic.simulation.cars import Bodies, boxes_overlap
from maqac_envs.traffic.simulation.env import MAX_SLOTS, Traffic
from maqac_envs.traffic.simulation.slots import (
    END_MARGIN,
    TrafficState,
    assign,
    blocked,
    move,
    payment,
)
from maqac_envs.types import ArrayTree, TimeStep
from maqac_envs.validation import require_shape

MAX_STEPS = 1000
_QUEUE = 8  # slots for the cars that are still on the road because they were held up


class DriveState(TrafficState):
    """The driven car has slot 0."""

    lag: Array  # float32 [A]: the frames by which a replayed car is late

    @property
    def collided(self) -> Array:
        return self.failed > 0

    @property
    def completed(self) -> Array:
        return ~self.present[..., 0] & ~self.collided


class Drives(Traffic):
    """An episode lasts from a car's entry until it leaves, collides or has used `max_steps`.

    This is the env with `control="each"`. A drive goes on past the end of its recording, on a
    road that empties.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        starts, cars = jax.device_get((self.tables.starts, self.tables.cars))
        # A car that never moved is at its goal already, and standing still would complete it.
        self.starts = np.flatnonzero(cars.route_length[starts.ego] > END_MARGIN).astype(np.int32)
        self.driven = starts.ego[self.starts]  # the car of each drive
        self.tables = self.tables._replace(axes=following.axes_of(cars))
        if not len(self.starts):
            raise ValueError(f"no car of these recordings moves more than {END_MARGIN} m")

    @classmethod
    def like(cls, env: Traffic, *, recordings: Any = None, max_steps: int = MAX_STEPS) -> "Drives":
        """With the observations, actions and rewards of `env`, and by default its recordings."""
        return cls(
            recordings=env.scenes if recordings is None else recordings,
            control="each",
            obs="raw" if env.raw else "ego",
            slots=env.slots if env.raw else None,  # which are an axis of raw observations
            max_steps=max_steps,
            max_acceleration=env.max_acceleration,
            collision_penalty=env.collision_penalty,
        )

    def _usual_slots(self, needed: int) -> int:
        return min(needed + _QUEUE, MAX_SLOTS)

    def reset(self, key: Array) -> tuple[TrafficState, TimeStep]:
        return self.drive(jax.random.randint(key, (), 0, len(self.starts), jnp.int32))

    def drive(self, index: Array) -> tuple[DriveState, TimeStep]:
        """Start the drive of the car `driven[index]`."""
        placed = self._place(jnp.asarray(self.starts)[index])
        state = DriveState(**vars(placed), lag=jnp.zeros(self.slots, jnp.float32))
        return state, TimeStep.first(self.observe(state), metrics=_metrics(state))

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[TrafficState, TimeStep]:
        require_shape("action", action, (1, 1))
        before, cars = state, self.tables.cars
        acceleration = jnp.clip(jnp.asarray(action, jnp.float32)[0], -1, 1) * self.max_acceleration
        state = self._moved(before, acceleration)
        free = (before.car < 0).at[0].set(False)
        state = stored(assign(state, cars, free, self.tables.end[state.scene]))
        bodies = stored(state.bodies(cars))
        waiting = (state.car >= 0) & ~state.present
        waited = state.frame - cars.first[jnp.maximum(state.car, 0)]
        state = state.replace(
            present=state.present | (waiting & ~blocked(state, cars, bodies)),
            lag=jnp.where(waiting, waited.astype(jnp.float32), state.lag),
        )
        state = self._collide(state, bodies)

        reward = payment(before.speed, state.speed, state.colliding, self.collision_penalty)
        ended = state.completed | state.collided
        return state, TimeStep(
            obs=self.observe(state),
            reward=jnp.where(before.present, reward, 0)[:1].astype(jnp.float32),
            terminated=ended[None],
            last=ended | (state.step >= self.max_steps),
            step=state.step,
            metrics=_metrics(state),
        )

    def _moved(self, state: DriveState, acceleration: Array) -> TrafficState:
        cars, dt = self.tables.cars, self.tables.dt[state.scene]
        own = move(state, cars, acceleration, dt)
        assert self.tables.axes is not None
        lag, progress, speed = following.replay(state, state.lag, cars, self.tables.axes, dt)
        replays = state.present & ~state.controlled
        # A car that cannot enter gives up when its recording ends, or such cars would take the
        # slots of the traffic that the driver is waiting for.
        overdue = own.frame - cars.last[jnp.maximum(state.car, 0)] > jnp.where(replays, lag, 0)
        left = jnp.where(state.controlled, ~own.present, overdue)
        return own.replace(
            car=jnp.where(left, -1, state.car),
            present=state.present & ~left,
            progress=jnp.where(replays, progress, own.progress),
            speed=jnp.where(replays, speed, own.speed),
            lag=jnp.where(replays, lag, 0),
        )

    def _collide(self, state: DriveState, bodies: Bodies) -> DriveState:
        """Only the driven car's collisions count, and not with its partners in the recording."""
        excused = (self.tables.partners[state.ego][:, None] == state.car).any(axis=0)
        hit = boxes_overlap(bodies.boxes[0], bodies.boxes) & ~excused
        hit &= state.present & state.present[0] & ~state.controlled
        colliding = hit.at[0].set(hit.any())
        crashed = state.crashed | colliding
        return state.replace(
            colliding=colliding, crashed=crashed, failed=crashed[0].astype(jnp.int32)
        )


def _metrics(state: DriveState) -> dict[str, Array]:
    outcomes = {"completed": state.completed, "success": ~state.collided}
    return {name: x.astype(jnp.float32) for name, x in outcomes.items()}
