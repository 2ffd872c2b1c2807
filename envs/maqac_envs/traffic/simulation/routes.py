"""Fit a spline route to a track, on the host and in float64.

The route ignores a standing car's jitter. Where the car reversed, the route doubles back and the
heading stays that of the body, so progress along it never has to fall.
"""

import dataclasses
import itertools
import math

import numpy as np

from maqac_envs.traffic.recording import Floats, Track, wrap_angle
from maqac_envs.traffic.simulation.smoothing import smooth_motion, smooth_positions, tracker_noise

_SAMPLE_SPACING = 0.2  # m between the points that the env interpolates
_SAMPLES_PER_FRAME = 25  # at most, so that a wild jump costs no more memory than its rows
_JITTER = 0.1  # m: a car has not moved until it is this far from where it stood
_CORNER = 0.5  # cosine of a turn too sharp to have been steered
_STEERED = 2.0  # m: the direction of a shorter leg says little about the body's heading
_KNOT_SPACINGS = (3.0, 1.5, 0.75)  # m; the first that fits is used
_FIT_TOLERANCE = 0.1  # m
_CRAWL = 2.0  # m/s
_HEADING_TOLERANCE = 0.1  # rad
_SLIP = 0.35  # rad between a long body and the course of its centre, in a tight turn
_MAX_SLIP = 0.6  # rad
_MAX_CURVATURE = 0.5  # 1/m, beyond what any vehicle can steer
_SPEED_TOLERANCE = 0.25  # m/s between the first recorded speed and what the positions show


@dataclasses.dataclass(frozen=True, eq=False)
class Route:
    """Where a car drove, and when."""

    # [p >= 2, 5], evenly spaced in progress: x, y, unwrapped heading, curvature, and the slip by
    # which the recorded body points to the left of that heading.
    poses: Floats
    length: float
    progress: Floats  # [n]: one for each frame of the track
    speed: Floats  # [n]


def fit_route(track: Track, origin: Floats, dt: float, *, chords: bool = False) -> Route:
    """The route of `track` about `origin`.

    With `chords`, progress is the running sum of distances between the raw positions and speed
    is the recorded one, noise included. Otherwise both are smoothed.
    """
    raw = track.position - origin
    position, noise = smooth_positions(raw, dt)
    vertices, distance = _polyline(position, max(_JITTER, 4 * noise))
    most = _SAMPLES_PER_FRAME * len(raw)
    speed = np.linalg.norm(track.velocity, axis=1)
    if chords:
        progress = _chord_sum(raw)
        length = float(progress[-1])
        places = np.interp(_grid(length, most), progress, distance)
    else:
        progress, length = distance, float(_chord_sum(vertices)[-1])
        places = _grid(length, most)
        if len(raw) > 1:
            recorded = speed[0]
            progress, speed = smooth_motion(distance, dt)
            if not tracker_noise(raw, dt):  # with noise, the gap would make a jolt in the labels
                speed[0] += np.clip(recorded - speed[0], -_SPEED_TOLERANCE, _SPEED_TOLERANCE)
    poses = _poses(vertices, places, track.heading, most)
    turn, slip = _towards_recorded(poses[:, 2], places, distance, track.heading, dt)
    poses[:, 2] += turn
    return Route(np.column_stack([poses, slip]), length, progress, speed)


def _chord_sum(points: Floats) -> Floats:
    return np.append(0.0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))


def _grid(length: float, most: int, least: int = 2) -> Floats:
    return np.linspace(0, length, max(min(math.ceil(length / _SAMPLE_SPACING) + 1, most), least))


def _polyline(position: Floats, jitter: float) -> tuple[Floats, Floats]:
    """Vertices [m, 2] about `jitter` or more apart, and each frame's distance [n] along them."""
    points, kept = position.tolist(), [0]
    for frame, point in enumerate(points):
        if math.dist(point, points[kept[-1]]) > jitter:
            kept.append(frame)
    if len(kept) == 1:
        return position.mean(axis=0, keepdims=True), np.zeros(len(position))
    steps = np.diff(position[kept], axis=0)
    for turn in np.flatnonzero((steps[:-1] * steps[1:]).sum(axis=1) < 0):
        # The tip of a reversal usually lies a little past the last vertex before it.
        start, stop = kept[turn + 1 : turn + 3]
        kept[turn + 1] += int(np.argmax(position[start:stop] @ steps[turn]))

    vertices = position[kept]
    steps, reached = np.diff(vertices, axis=0), _chord_sum(vertices)
    lengths = np.maximum(np.diff(reached), 1e-9)
    directions = (steps / lengths[:, None])[[*range(len(steps)), -1]]
    segment = np.searchsorted(kept, np.arange(len(position)), side="right") - 1
    along = ((position - vertices[segment]) * directions[segment]).sum(axis=1)
    distance = reached[segment] + np.clip(along, 0, np.append(lengths, jitter)[segment])
    distance = np.maximum.accumulate(distance)
    if (rest := distance[-1] - reached[-1]) > 1e-6:
        vertices = np.vstack([vertices, vertices[-1] + rest * directions[-1]])
    return vertices, distance


def _poses(vertices: Floats, places: Floats, recorded_heading: Floats, most: int) -> Floats:
    """[p, 4] at the rising distances `places` along the polyline."""
    reached, steps = _chord_sum(vertices), np.diff(vertices, axis=0)
    poses = np.zeros((len(places), 4))
    poses[:, :2] = _interpolate(places, reached, vertices)
    lengths = np.diff(reached)
    sharp = (steps[:-1] * steps[1:]).sum(axis=1) < _CORNER * lengths[:-1] * lengths[1:]
    ends = [0, *(np.flatnonzero(sharp) + 1), len(vertices) - 1]

    steered, backwards = np.zeros(len(places), bool), np.zeros(len(places), bool)
    for start, stop in itertools.pairwise(ends):
        leg = (places >= reached[start] - 1e-9) & (places <= reached[stop] + 1e-9) & ~steered
        if reached[stop] - reached[start] < _STEERED or not leg.any():
            continue
        poses[leg] = _spline(vertices[start : stop + 1], places[leg] - reached[start], most)
        if steered.any():
            previous = np.flatnonzero(steered)[-1]
            turned = np.cos(poses[leg, 2][0] - poses[previous, 2]) < 0
            backwards[leg] = turned != backwards[previous]
        steered |= leg

    if not steered.any():
        poses[:, 2] = _standing_heading(recorded_heading)
        return poses
    if 2 * backwards.sum() > steered.sum():  # it began by reversing
        backwards = ~backwards
    heading = np.unwrap((poses[:, 2] + np.pi * backwards)[steered])
    poses[:, 2] = np.interp(np.arange(len(places)), np.flatnonzero(steered), heading)
    return poses


def _spline(vertices: Floats, places: Floats, most: int) -> Floats:
    """Poses [p, 4] on a least-squares spline through a leg without corners."""
    from scipy.interpolate import make_lsq_spline

    reached = _chord_sum(vertices)
    # Even samples leave no span between knots empty, however the speed varied.
    grid = _grid(reached[-1], most, least=8)
    samples = _interpolate(grid, reached, vertices)
    degree = 3 if reached[-1] > 2 * _STEERED else 2
    for spacing in _KNOT_SPACINGS:
        spans = int(np.clip(round(reached[-1] / spacing), 1, len(grid) // 4))
        knots = np.pad(np.linspace(0, reached[-1], spans + 1), degree, mode="edge")
        spline = make_lsq_spline(grid, samples, knots, degree)
        if np.linalg.norm(spline(grid) - samples, axis=1).max() < _FIT_TOLERANCE:
            break
    (dx, dy), (ddx, ddy) = spline(places, 1).T, spline(places, 2).T
    curvature = (dx * ddy - dy * ddx) / np.maximum(np.hypot(dx, dy), 0.1) ** 3
    curvature = curvature.clip(-_MAX_CURVATURE, _MAX_CURVATURE)
    return np.column_stack([spline(places), np.arctan2(dy, dx), curvature])


def _interpolate(places: Floats, reached: Floats, vertices: Floats) -> Floats:
    return np.column_stack([np.interp(places, reached, column) for column in vertices.T])


def _towards_recorded(
    fitted: Floats, places: Floats, distance: Floats, recorded: Floats, dt: float
) -> tuple[Floats, Floats]:
    """The way from the `fitted` headings [p] to the `recorded` ones [n], in two parts [p].

    The first corrects the route where a waiting car's position drifted sideways, and the rest is
    the body's slip. Both are 0 unless the recorded headings agree with the route at speed.
    """
    cells, cell = np.unique(np.searchsorted(places, distance), return_inverse=True)

    def at_places(per_frame: Floats) -> Floats:
        means = np.bincount(cell, per_frame) / np.bincount(cell)
        return np.asarray(np.interp(np.arange(len(places)), cells, means))

    # Doubled angles ignore flips.
    doubled = np.arctan2(at_places(np.sin(2 * recorded)), at_places(np.cos(2 * recorded)))
    error = wrap_angle(doubled - 2 * fitted) / 2
    crawling = at_places((np.diff(distance, append=np.inf) < _CRAWL * dt).astype(float)) > 0.5
    if np.median(abs(error if crawling.all() else error[~crawling])) > _SLIP:
        return np.zeros(len(places)), np.zeros(len(places))
    drifted = crawling & ~crawling.all()
    turn = np.where(drifted, error - error.clip(-_HEADING_TOLERANCE, _HEADING_TOLERANCE), 0)
    return turn, (error - turn).clip(-_MAX_SLIP, _MAX_SLIP)


def _standing_heading(recorded: Floats) -> float:
    """The mean recorded heading, which flips by pi do not disturb."""
    axis = float(np.angle(np.exp(2j * recorded).sum())) / 2
    return axis if np.cos(recorded - axis).sum() >= 0 else axis + np.pi
