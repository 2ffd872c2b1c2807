"""SMAX's units and maps."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

SIDE = 32.0  # of the square field, whose walls kill
TICKS = 8  # of the simulation in one step
TICK = 1 / 16  # seconds
MOVES = 5  # north, east, south, west and stop; the later actions are attacks
MAX_STEPS = 101


class Stats(NamedTuple):
    """What the type of a unit decides."""

    speed: Array
    damage: Array
    reach: Array
    sight: Array
    radius: Array
    health: Array
    reload: Array  # seconds


UNITS = {
    "marine": (3.15, 9, 5, 9, 0.375, 45, 0.61),
    "marauder": (2.25, 10, 6, 10, 0.5625, 125, 1.07),
    "stalker": (4.13, 13, 6, 10, 0.625, 160, 1.87),
    "zealot": (3.15, 8, 2, 9, 0.5, 150, 0.86),
    "zergling": (4.13, 5, 2, 8, 0.375, 35, 0.5),
    "hydralisk": (3.15, 12, 5, 9, 0.625, 80, 0.59),
}


def stats_of(types: Array) -> Stats:
    """Each with the shape of `types`."""
    table = np.array(list(UNITS.values()), np.float32)
    return Stats(*(jnp.asarray(column).at[types].get(mode="clip") for column in table.T))


@dataclasses.dataclass(frozen=True)
class Map:
    allies: int
    enemies: int
    types: tuple[int, ...] | None = None  # allies first; None draws them, and the start, anew

    @property
    def units(self) -> int:
        return self.allies + self.enemies


def _fixed(allies: dict[str, int], enemies: dict[str, int] | None = None) -> Map:
    sides = allies, enemies or allies
    types = [list(UNITS).index(kind) for x in sides for kind in x for _ in range(x[kind])]
    return Map(sum(sides[0].values()), sum(sides[1].values()), tuple(types))


MAPS = {
    "3m": _fixed({"marine": 3}),
    "2s3z": _fixed({"stalker": 2, "zealot": 3}),
    "3s5z": _fixed({"stalker": 3, "zealot": 5}),
    "5m_vs_6m": _fixed({"marine": 5}, {"marine": 6}),
    "8m": _fixed({"marine": 8}),
    "10m_vs_11m": _fixed({"marine": 10}, {"marine": 11}),
    "25m": _fixed({"marine": 25}),
    "27m_vs_30m": _fixed({"marine": 27}, {"marine": 30}),
    "3s_vs_5z": _fixed({"stalker": 3}, {"zealot": 5}),
    "3s5z_vs_3s6z": _fixed({"stalker": 3, "zealot": 5}, {"stalker": 3, "zealot": 6}),
    "6h_vs_8z": _fixed({"hydralisk": 6}, {"zealot": 8}),
    **{f"smacv2_{count}_units": Map(count, count) for count in (5, 10, 20)},
}
