"""Seeded synthetic recordings of a roundabout, in place of the INTERACTION dataset."""

import math
import numbers

import numpy as np

from maqac_envs.traffic.reading.lanelet import RoadMap, checked_origin, read_map, require_near
from maqac_envs.traffic.recording import Floats, Recording, Track, wrap_angle
from maqac_envs.traffic.synthetic.drivers import DT, Car, drive
from maqac_envs.traffic.synthetic.roundabout import synthetic_map
from maqac_envs.validation import require_integer

LOCATION = "synthetic"

_JITTER, _PARKED_JITTER = 0.01, 0.001  # m
_SPEED_JITTER, _HEADING_JITTER = 0.015, 0.003  # m/s, rad
_REVERSAL, _REVERSAL_FRAMES = 0.08, 16  # m


def synthetic_recording(
    seed: int = 0, *, seconds: float = 40.0, arrivals: float = 0.5, noise: float = 0.0
) -> Recording:
    """Traffic in which cars follow, give way, stop and queue, and never collide.

    Cars arrive for `seconds`, at a rate of `arrivals` a second where there is room. The recording
    lasts until the last has left, so every route is whole. `noise=1` adds the flaws of a real
    file to the same traffic, and other values scale them.
    """
    require_integer("seed", seed, minimum=0)
    _require_between("seconds", seconds, DT, 14_400)
    _require_between("arrivals", arrivals, 0.01, 10)
    _require_between("noise", noise, 0, 5)
    traffic, labels, flaws = np.random.default_rng(seed).spawn(3)
    cars = drive(traffic, round(seconds / DT), float(arrivals))
    # As in real files, ids have holes and only roughly follow the order of arrival.
    ids = labels.integers(1, 4, len(cars)).cumsum()
    order = np.argsort(np.arange(len(cars)) + labels.uniform(0, 3, len(cars)))
    tracks = tuple(
        _track(int(label), cars[index], float(noise), flaws)
        for label, index in zip(ids, order, strict=True)
    )
    rows = sum(len(track.position) for track in tracks)
    name = f"{LOCATION}_track{seed:03d}"
    return Recording(name, LOCATION, int(seed), None, DT, tracks, rows)


def _require_between(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:,g}, not {value!r}")


def _track(label: int, car: Car, noise: float, random: np.random.Generator) -> Track:
    distance, speed = np.array(car.distances), np.array(car.speeds)
    if noise:
        back = noise * _reversals(speed, random)
        distance, speed = distance - back, speed - np.gradient(back, DT)
    position, heading = car.route.at(distance)
    velocity = speed[:, None] * np.stack([np.cos(heading), np.sin(heading)], axis=1)
    if noise:
        moving = np.minimum(abs(speed) / 3, 1)[:, None]
        position += noise * random.normal(0, _PARKED_JITTER + _JITTER * moving, position.shape)
        velocity += noise * random.normal(0, _SPEED_JITTER * moving, velocity.shape)
        heading += noise * random.normal(0, _HEADING_JITTER, heading.shape)
        # A tracker often keeps its last position when a car hardly moves.
        held = random.random(len(speed)) < 0.6 * (1 - abs(speed) / 0.5)
        position = position[np.maximum.accumulate(np.where(held, 0, np.arange(len(speed))))]
    # Adding zero turns -0.0 into 0.0.
    motion = [values.round(3) + 0.0 for values in (position, velocity, wrap_angle(heading))]
    return Track(label, car.first_frame, motion[0], motion[1], motion[2], car.length, car.width)


def _reversals(speed: Floats, random: np.random.Generator) -> Floats:
    """Metres [n] by which a waiting car has rolled back, in about half of its longer stops."""
    back = np.zeros(len(speed))
    roll = _REVERSAL * np.sin(np.linspace(0, math.pi, _REVERSAL_FRAMES)) ** 2
    for start, end in np.flatnonzero(np.diff(speed < 0.1, prepend=0, append=0)).reshape(-1, 2):
        if end - start >= _REVERSAL_FRAMES and random.random() < 0.5:
            first = random.integers(start, end - _REVERSAL_FRAMES + 1)
            back[first : first + _REVERSAL_FRAMES] = roll
    return back


def road_map(recording: Recording) -> RoadMap | None:
    """The map that was found with a recording, or the synthetic roundabout for one made here."""
    if recording.map_path is not None:
        found = read_map(recording.map_path, checked_origin(recording.map_origin))
        require_near(found, recording)
        return found
    return synthetic_map() if recording.location == LOCATION else None
