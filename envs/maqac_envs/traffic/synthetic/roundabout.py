"""The layout of the synthetic roundabout: one lane, four arms, driving on the right."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from maqac_envs.traffic.reading.lanelet import RoadMap
from maqac_envs.traffic.recording import Floats

CENTRE = (1000.0, 1000.0)
ARMS = (0.1, 1.75, 3.2, 4.8)  # directions from the centre, in radians
RADIUS = 20.0  # of the ring's centre line
RING = 2 * math.pi * RADIUS
SPACING = 0.25  # between the points of a route

_REACH = 75.0  # from the centre to the end of an arm
_OFFSET = 2.6  # from the axis of an arm to the centre of its lanes
_BEND = 12.0  # the radius of the right turns onto and off the ring
_LANE = 4.4  # width
_EASING = 1.5  # the distance over which the steering changes

# A bend touches both its lane and the ring, this far round from its arm.
_JOIN = math.asin((_OFFSET + _BEND) / (RADIUS + _BEND))
_STRAIGHT = _REACH - (RADIUS + _BEND) * math.cos(_JOIN)
MERGE = _STRAIGHT + _BEND * (math.pi / 2 - _JOIN)  # along every route, to where it meets the ring
GIVE_WAY = MERGE - 10.0  # where the centre of a waiting car stands


@dataclass(frozen=True, eq=False)
class Route:
    """From the end of one arm to the end of another, sampled every SPACING metres."""

    entry: int
    exit: int
    joins: float  # metres round the ring, from +x
    leaves: float  # metres along the route
    distance: Floats  # [n]
    position: Floats  # [n, 2]
    heading: Floats  # [n], without jumps
    curvature: Floats  # [n]

    def at(self, distance: Floats) -> tuple[Floats, Floats]:
        """Positions [m, 2] and headings [m]."""
        x, y, heading = (
            np.interp(distance, self.distance, values)
            for values in (*self.position.T, self.heading)
        )
        return np.stack([x, y], axis=1), heading


@functools.cache
def routes() -> tuple[Route, ...]:
    return tuple(_route(*arms) for arms in itertools.permutations(range(len(ARMS)), 2))


def _route(entry: int, exit: int) -> Route:
    sweep = (ARMS[exit] - ARMS[entry]) % (2 * math.pi) - 2 * _JOIN
    leaves, bend = MERGE + RADIUS * sweep, math.pi / 2 - _JOIN
    distance = np.arange(0, leaves + MERGE, SPACING)
    corners = [_STRAIGHT, MERGE, leaves, leaves + _BEND * bend]

    # Averaging the heading over a few metres eases the steering into each arc.
    offsets = np.linspace(-3, 3, 25)
    weights = np.exp(-(offsets**2) / 2)
    turns = [0, -bend, sweep - bend, sweep - 2 * bend]
    turned = np.interp(distance[:, None] + _EASING * offsets, corners, turns)
    heading = ARMS[entry] + math.pi + np.average(turned, axis=1, weights=weights)

    steps = SPACING * np.exp(0.5j * (heading[1:] + heading[:-1]))
    start = complex(*CENTRE) + complex(_REACH, _OFFSET) * np.exp(1j * ARMS[entry])
    position = _points(start + np.append(0, steps.cumsum()))
    joins = RADIUS * (ARMS[entry] + _JOIN)
    return Route(
        entry, exit, joins, leaves, distance, position, heading, np.gradient(heading, SPACING)
    )


def _points(values: ArrayLike) -> Floats:
    return np.stack([np.real(np.asarray(values)), np.imag(np.asarray(values))], axis=1)


def synthetic_map() -> RoadMap:
    """The road that every synthetic recording drives on."""
    half, centre = _LANE / 2, complex(*CENTRE)
    circle = np.exp(1j * np.linspace(0, 2 * math.pi, 121))
    # In the frame of an arm along +x: the inbound lane, and the way to its right.
    turn = np.exp(-1j * np.linspace(math.pi / 2, math.pi - _JOIN, 25))
    pivot = complex(_REACH - _STRAIGHT, _OFFSET + _BEND)
    outer = np.append(complex(_REACH, _OFFSET + half), pivot + (_BEND - half) * turn)
    inner = np.append(complex(_REACH, _OFFSET - half), pivot + (_BEND + half) * turn)
    island = inner[abs(inner) >= RADIUS + half]
    lane = np.append(outer, inner[::-1])
    line = np.exp(-1j * (math.pi / 2 + (GIVE_WAY + 2.8 - _STRAIGHT) / _BEND))

    curbs, stops = [(RADIUS - half) * circle], []
    lanes = [np.append((RADIUS + half) * circle, (RADIUS - half) * circle[::-1])]
    for arm, following in zip(ARMS, (*ARMS[1:], ARMS[0] + 2 * math.pi), strict=True):
        here, there = np.exp(1j * arm), np.exp(1j * following)
        arc = (RADIUS + half) * np.exp(1j * np.linspace(arm + _JOIN, following - _JOIN, 15))
        curbs.append(np.concatenate([here * outer, arc, there * outer[::-1].conj()]))
        curbs.append(here * np.append(island, island[::-1].conj()))
        stops.append(here * (pivot + (_BEND + np.array([-half, half])) * line))
        lanes += [here * lane, here * lane.conj()]
    lines = {"curbstone": curbs, "stop_line": stops}
    return RoadMap(
        {kind: tuple(_points(centre + line) for line in found) for kind, found in lines.items()},
        tuple(_points(centre + outline) for outline in lanes),
    )
