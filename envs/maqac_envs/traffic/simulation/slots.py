"""How cars move, leave, enter and collide in a fixed number A of slots."""

import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs.traffic.simulation.cars import AnyArray, Bodies, Cars, boxes_overlap

END_MARGIN = 0.5  # m
_ON_SCHEDULE = 1.0  # m from the recorded progress
_ENTRY_BRAKING = 4.0  # m/s^2 with which a newcomer must be able to stop
_ENTRY_MARGIN = 1.0  # m before and behind it
_PAID_SPEED = 10.0  # m/s


class TrafficState(PyTreeNode):
    """A slot is free, or holds a car that is on the road or is waiting to enter it."""

    scene: Array  # int32 []: which recording
    frame: Array  # int32 []: counted from that recording's first
    step: Array  # int32 []
    next_car: Array  # int32 []: the first that has not had a slot
    ego: Array  # int32 []: the one controlled car, or -1 if all are
    car: Array  # int32 [A]: an index into `Cars`, or -1 in a free slot
    present: Array  # bool [A]: on the road
    progress: Array  # float32 [A]
    speed: Array  # float32 [A]
    colliding: Array  # bool [A]
    crashed: Array  # bool [A]: this car has collided since it entered
    entered: Array  # int32 []: controlled cars so far
    failed: Array  # int32 []: those of them that have collided

    @property
    def controlled(self) -> Array:
        """bool [A]"""
        ego = self.ego[..., None]
        return (self.car >= 0) & ((ego < 0) | (self.car == ego))

    def bodies(self, cars: Cars) -> Bodies:
        return cars.bodies(jnp.maximum(self.car, 0), self.progress, self.speed)


def advance(
    progress: AnyArray, speed: AnyArray, acceleration: AnyArray, dt: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """v' = max(0, v + a dt) and s' = s + dt (v + v') / 2."""
    new_speed = (speed + acceleration * dt).clip(0)
    return progress + dt * (speed + new_speed) / 2, new_speed


def payment(speed: AnyArray, new_speed: AnyArray, colliding: AnyArray, penalty: float) -> AnyArray:
    """The step's mean speed as a share of 10 m/s, at most 1; or -`penalty` in a collision."""
    earned = ((speed + new_speed) / (2 * _PAID_SPEED)).clip(max=1)
    return earned.__array_namespace__().where(colliding, -penalty, earned)


def move(state: TrafficState, cars: Cars, acceleration: Array, dt: Array) -> TrafficState:
    """One frame on. A car that leaves keeps its progress and speed until its slot is reused."""
    car, frame = jnp.maximum(state.car, 0), state.frame + 1
    row, overdue = cars.row(car, frame), frame > cars.last[car]
    progress, speed = advance(state.progress, state.speed, acceleration, dt)
    # A track may end at a standstill, so the margin lets a car that keeps to the recording leave
    # on the recorded frame: neither by a slight overshoot before, nor never.
    finished = progress > cars.route_length[car] + jnp.where(overdue, -END_MARGIN, END_MARGIN)
    left = state.present & jnp.where(state.controlled, finished, overdue)
    driven = state.present & state.controlled
    replayed = state.present & ~state.controlled
    return state.replace(
        frame=frame,
        step=state.step + 1,
        car=jnp.where(left, -1, state.car),
        present=state.present & ~left,
        progress=jnp.select([driven, replayed], [progress, cars.progress[row]], state.progress),
        speed=jnp.select([driven, replayed], [speed, cars.speed[row]], state.speed),
    )


def assign(state: TrafficState, cars: Cars, free: Array, end: Array) -> TrafficState:
    """Give the `free` slots to the cars that are due, in their order, up to the car `end`."""
    candidate = state.next_car + jnp.cumsum(free, dtype=jnp.int32) - 1
    car = jnp.clip(candidate, 0, end - 1)
    taken = free & (candidate < end) & (cars.first[car] <= state.frame)
    row = cars.first_row[car]
    return state.replace(
        next_car=state.next_car + taken.sum(dtype=jnp.int32),
        car=jnp.where(taken, car, state.car),
        progress=jnp.where(taken, cars.progress[row], state.progress),
        speed=jnp.where(taken, cars.speed[row], state.speed),
        crashed=state.crashed & ~taken,
    )


def strayed(state: TrafficState, cars: Cars) -> Array:
    """bool [A]: this car is not where its recording has it now."""
    car = jnp.maximum(state.car, 0)
    error = jnp.abs(state.progress - cars.progress[cars.row(car, state.frame)])
    off: Array = (error > _ON_SCHEDULE) | (state.frame > cars.last[car])
    return off


def blocked(state: TrafficState, cars: Cars, bodies: Bodies) -> Array:
    """bool [A]: another car is where this one would enter, or within its braking distance.

    Two cars that both keep to the recording never block each other, however close they were.
    """
    off = strayed(state, cars)
    x, y, heading, length, width = bodies.boxes.T
    braking = state.speed**2 / (2 * _ENTRY_BRAKING)
    x, y = x + braking / 2 * jnp.cos(heading), y + braking / 2 * jnp.sin(heading)
    needed = jnp.stack([x, y, heading, length + braking + 2 * _ENTRY_MARGIN, width], axis=-1)
    goes_first = state.present | ((state.car >= 0) & (state.car < state.car[:, None]))
    in_the_way = boxes_overlap(needed[:, None], bodies.boxes) & goes_first
    held: Array = (in_the_way & (off | off[:, None])).any(axis=1)
    return held


def collide(state: TrafficState, bodies: Bodies, partners: Array) -> TrafficState:
    """Mark and count collisions, except with a car's `partners` [V, K] in recorded overlaps."""
    excused = (partners[jnp.maximum(state.car, 0), :, None] == state.car).any(axis=1)
    pairs = state.present & state.present[:, None] & (state.car != state.car[:, None]) & ~excused
    colliding = (boxes_overlap(bodies.boxes[:, None], bodies.boxes) & pairs).any(axis=1)
    first_time = colliding & ~state.crashed & state.controlled
    return state.replace(
        colliding=colliding,
        crashed=state.crashed | colliding,
        failed=state.failed + first_time.sum(dtype=jnp.int32),
    )
