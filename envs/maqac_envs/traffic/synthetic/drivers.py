"""The drivers of the synthetic roundabout, who follow, slow for curves and give way.

They react to where the others are and how fast they go, and never to where those mean to leave,
so that a learner who sees the same can imitate them. The arithmetic is scalar because a scene has
too few cars for NumPy to pay.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from maqac_envs.traffic.synthetic.roundabout import (
    ARMS,
    GIVE_WAY,
    MERGE,
    RING,
    SPACING,
    Route,
    routes,
)

DT = 0.1

_CRUISE, _PACE = 9.0, 5.5  # m/s on an arm, and about the speed on the ring
_CORNERING = 2.0  # m/s² sideways
_SLOWING = 0.6  # m/s² ahead of a curve
_ACCELERATION, _BRAKING, _HARDEST_BRAKING = 1.3, 1.6, 4.0  # m/s²
_STANDING_GAP, _HEADWAY = 2.0, 1.1  # m, s
_RESPONSE = 0.4  # the share of a change in acceleration that is made in one step
_PARTING = 8.0  # m past a fork, after which a car is out of the other branch's way
_LEAD, _LAG = 2.2, 1.2  # s by which to enter before, or after, a car on the ring
_CLEAR = 6.0  # m that a car on the ring must be ahead, to enter behind it
_SPAWN_GAP = 20.0  # m


@dataclass(eq=False)
class Car:
    route: Route
    length: float
    width: float
    haste: float  # its speed on an open road, relative to the usual
    first_frame: int
    speed: float
    distance: float = 0.0
    acceleration: float = 0.0
    distances: list[float] = field(default_factory=list)  # one for each frame
    speeds: list[float] = field(default_factory=list)


def drive(random: np.random.Generator, frames: int, arrivals: float) -> list[Car]:
    """Let `arrivals` cars a second come for so many frames, and drive until all have left."""
    cars: list[Car] = []
    present: list[Car] = []
    due = random.exponential(len(ARMS) / arrivals, len(ARMS))
    due -= due.min()
    frame = 0
    while frame < frames or present:
        for arm in np.flatnonzero(due <= frame * DT) if frame < frames else ():
            if car := _arrive(random, int(arm), frame + 1, present):
                cars.append(car)
                present.append(car)
                due[arm] += random.exponential(len(ARMS) / arrivals)
        wishes = [_wish(car, present) for car in present]
        for car, wish in zip(present, wishes, strict=True):
            _advance(car, wish)
        present = [car for car in present if car.distance < car.route.leaves + MERGE - SPACING]
        frame += 1
    return cars


def _arrive(random: np.random.Generator, arm: int, frame: int, present: list[Car]) -> Car | None:
    """A new car at the end of an arm, if there is room, at a speed that suits the car ahead."""
    queue = [car for car in present if car.route.entry == arm]
    if queue and queue[-1].distance < _SPAWN_GAP:
        return None
    choices = [route for route in routes() if route.entry == arm]
    route = choices[random.integers(len(choices))]
    length, width = round(random.uniform(4.0, 5.0), 2), round(random.uniform(1.7, 2.0), 2)
    haste, speed = random.uniform(0.96, 1.04), _CRUISE * random.uniform(0.8, 1.05)
    if queue:
        room = queue[-1].distance - _SPAWN_GAP / 2
        speed = min(speed, math.sqrt(queue[-1].speed ** 2 + _BRAKING * room))
    return Car(route, length, width, haste, frame, speed)


def _advance(car: Car, wish: float) -> None:
    car.distances.append(car.distance)
    car.speeds.append(car.speed)
    car.acceleration += _RESPONSE * (max(wish, -_HARDEST_BRAKING) - car.acceleration)
    speed = max(0.0, car.speed + car.acceleration * DT)
    car.acceleration = (speed - car.speed) / DT
    car.distance += DT * (car.speed + speed) / 2
    car.speed = speed


def _wish(car: Car, present: list[Car]) -> float:
    """The Intelligent Driver Model's acceleration, against the most pressing obstacle."""
    limit = car.haste * _speed_limits(car.route)[int(car.distance / SPACING)]
    pressure = max((_pressure(car.speed, *ahead) for ahead in _obstacles(car, present)), default=0)
    return _ACCELERATION * (1 - max((car.speed / limit) ** 4, pressure))


def _pressure(speed: float, gap: float, other_speed: float) -> float:
    closing = speed * (speed - other_speed) / (2 * math.sqrt(_ACCELERATION * _BRAKING))
    return ((_STANDING_GAP + max(0.0, speed * _HEADWAY + closing)) / max(gap, 0.1)) ** 2


def _obstacles(car: Car, present: list[Car]) -> Iterator[tuple[float, float]]:
    """The gap to each thing ahead, and its speed."""
    room = GIVE_WAY - car.distance
    for other in present:
        for start, end, shift in _shared(car.route, other.route):
            ahead = other.distance + shift - car.distance
            if ahead > 0 and start <= other.distance <= end:
                gap = ahead - (car.length + other.length) / 2
                if other.route.entry != car.route.entry:  # it blocks nothing before the line
                    gap = max(gap, room + _STANDING_GAP)
                yield gap, other.speed
    can_stop = car.speed**2 < 2 * _BRAKING * (room + 0.5)
    if can_stop and any(_has_priority(other, car) for other in present):
        yield room + _STANDING_GAP, 0.0


def _has_priority(other: Car, car: Car) -> bool:
    """Whether `other` is on the ring and would reach the entry of `car` at about the same time."""
    if other.route.entry == car.route.entry:
        return False
    if not GIVE_WAY + 1 < other.distance < other.route.leaves + _PARTING / 2:
        return False
    away = (car.route.joins - other.route.joins) % RING + MERGE - other.distance
    if away < 0:
        return False
    own = MERGE - car.distance
    lead = _time_to_cover(away, other.speed) - _time_to_cover(own, car.speed)
    return lead < _LEAD and (lead > -_LAG or own - away < _CLEAR)


def _time_to_cover(distance: float, speed: float) -> float:
    """For a car that settles at the pace of the ring."""
    if speed > _PACE:
        return 2 * distance / (speed + _PACE)
    reached = min(_PACE, math.sqrt(speed**2 + 2 * _ACCELERATION * distance))
    rest = distance - (reached**2 - speed**2) / (2 * _ACCELERATION)
    return (reached - speed) / _ACCELERATION + rest / _PACE


@functools.cache
def _speed_limits(route: Route) -> list[float]:
    """At each point, the speed from which gentle braking makes every curve ahead."""
    squared = np.minimum(_CRUISE**2, _CORNERING / np.maximum(abs(route.curvature), 1e-9))
    braking = 2 * _SLOWING * route.distance
    limits = np.sqrt(np.minimum.accumulate((squared + braking)[::-1])[::-1] - braking)
    return [float(limit) for limit in limits]


@functools.cache
def _shared(own: Route, other: Route) -> list[tuple[float, float, float]]:
    """Where `other` is in the way of `own`: from, to, and what to add for a distance on `own`."""
    stretches = []
    for lap in (-RING, 0, RING):
        shift = other.joins + lap - own.joins
        start, end = max(MERGE, MERGE - shift), min(other.leaves, own.leaves - shift)
        if start < end:
            start = -math.inf if shift == 0 else start - (MERGE - GIVE_WAY) + 1
            together = math.isclose(other.leaves + shift, own.leaves)
            stretches.append((start, math.inf if together else end + _PARTING, shift))
    return stretches
