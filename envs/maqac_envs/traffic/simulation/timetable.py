"""The tables of all an env's scenes, on the device. Shapes: R scenes, S starts, V cars."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from maqac_envs.traffic.simulation.cars import Cars
from maqac_envs.traffic.simulation.scenes import Integers, Scene


class Start(NamedTuple):
    """Where episodes may begin; every field is int32 [S]."""

    scene: Any
    frame: Any
    ego: Any  # the controlled car, or -1 for all
    offset: Any  # the cars present are `Timetable.by_frame[offset : offset + count]`
    count: Any
    next_car: Any


class Timetable(NamedTuple):
    cars: Cars
    partners: Array  # int32 [V, K]: the cars that each overlaps in the recording, padded with -1
    by_frame: Array  # int32 [N]: the car of every row, frame after frame
    starts: Start
    dt: Array  # float32 [R]
    origin: Array  # float32 [R, 2]
    last_frame: Array  # int32 [R]
    end: Array  # int32 [R]: one past the scene's last car
    axes: Array | None = None  # of `following.axes_of`, if the cars that replay react


def make_timetable(scenes: Sequence[Scene], *, one_car: bool, max_steps: int) -> Timetable:
    """Join `scenes`, with the starts of episodes of `max_steps` that control one car or all."""
    first_car = np.cumsum([0, *(len(scene.tracks) for scene in scenes)])
    first_row = np.cumsum([0, *(len(scene.row_car) for scene in scenes)])
    starts, by_frame, pairs = [], [], []
    for index, (scene, car, row) in enumerate(zip(scenes, first_car, first_row, strict=False)):
        frames = scene.row_frame[scene.by_frame]
        if one_car:
            ego = np.flatnonzero(scene.cars.last > scene.cars.first)
            ego = ego if len(ego) else np.arange(len(scene.tracks))
            frame, ego = scene.cars.first[ego], ego + car
        else:
            frame = np.unique(frames[frames <= max(frames[-1] - max_steps, 0)])
            ego = np.full_like(frame, -1)
        offset, stop = (np.searchsorted(frames, frame, side) for side in ("left", "right"))
        next_car = np.searchsorted(scene.cars.first, frame, "right") + car
        number = np.full_like(frame, index)
        starts.append(Start(number, frame, ego, offset + row, stop - offset, next_car))
        by_frame.append(scene.row_car[scene.by_frame] + car)
        pairs.append(scene.overlapping_cars + car)
    tables: list[Any] = [
        Cars.join([scene.cars for scene in scenes]),
        _partners(np.concatenate(pairs), first_car[-1]),
        np.concatenate(by_frame),
        Start(*map(np.concatenate, zip(*starts, strict=True))),
        np.array([scene.recording.dt for scene in scenes], float),
        np.array([scene.origin for scene in scenes]),
        np.array([scene.cars.last.max() for scene in scenes]),
        first_car[1:],
    ]
    single = jax.tree.map(lambda x: x.astype(f"{x.dtype.kind}4"), Timetable(*tables))
    with jax.ensure_compile_time_eval():
        timetable: Timetable = jax.device_put(single)
    return timetable


def _partners(pairs: Integers, cars: int) -> Integers:
    pairs = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)
    column = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    partners = np.full((cars, column.max(initial=0) + 1), -1)
    partners[pairs[:, 0], column] = pairs[:, 1]
    return partners
