"""Every recorded car in flat tables, which a step reads only for the cars in its slots.

Shapes: V cars, in the order in which they enter; N recorded rows, car after car; P route poses.
A box [..., 5] is an oriented rectangle: x, y, heading, length, width.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from maqac_envs.traffic.recording import Track
from maqac_envs.traffic.simulation.routes import Route

AnyArray: TypeAlias = Any
"""A JAX array inside the env, or a NumPy array on the host, where float64 stays float64."""


class Bodies(NamedTuple):
    """Cars at one moment, with any leading shape."""

    pose: AnyArray  # [..., 4]: x, y, heading, curvature
    speed: AnyArray  # [...]
    size: AnyArray  # [..., 2]: length, width
    slip: AnyArray = None  # [...]: the angle by which the body points to the left of its heading

    @property
    def boxes(self) -> AnyArray:
        heading = self.pose[..., 2] if self.slip is None else self.pose[..., 2] + self.slip
        parts = [self.pose[..., :2], heading[..., None], self.size]
        return self.pose.__array_namespace__().concat(parts, axis=-1)

    def take(self, index: AnyArray) -> "Bodies":
        taken: Bodies = jax.tree.map(lambda field: field[index], self)
        return taken


class Cars(NamedTuple):
    """NumPy float64 tables on the host, and JAX float32 ones in the env."""

    first: AnyArray  # int [V]: frames count from the first of the car's recording
    last: AnyArray  # int [V]
    size: AnyArray  # [V, 2]: length, width
    route_length: AnyArray  # [V]
    first_pose: AnyArray  # int [V]: where its route starts in `poses`
    segments: AnyArray  # int [V]: one less than its poses
    poses: AnyArray  # [P, 5]: x, y, heading, curvature, slip
    first_row: AnyArray  # int [V]: where its rows start in `progress` and `speed`
    progress: AnyArray  # [N]
    speed: AnyArray  # [N]

    @classmethod
    def build(cls, tracks: Sequence[Track], routes: Sequence[Route], first_frame: int) -> "Cars":
        poses = np.array([len(route.poses) for route in routes])
        rows = np.array([len(route.progress) for route in routes])
        first = np.array([track.first_frame - first_frame for track in tracks])
        return cls(
            first=first,
            last=first + rows - 1,
            size=np.array([(track.length, track.width) for track in tracks], float),
            route_length=np.array([route.length for route in routes]),
            first_pose=np.cumsum(poses) - poses,
            segments=poses - 1,
            poses=np.concatenate([route.poses for route in routes]),
            first_row=np.cumsum(rows) - rows,
            progress=np.concatenate([route.progress for route in routes]),
            speed=np.concatenate([route.speed for route in routes]),
        )

    @classmethod
    def join(cls, parts: Sequence["Cars"]) -> "Cars":
        """The cars of several recordings, one after another."""
        cars: Cars = jax.tree.map(lambda *tables: np.concatenate(tables), *parts)
        poses, rows = cars.segments + 1, cars.last - cars.first + 1
        return cars._replace(first_pose=np.cumsum(poses) - poses, first_row=np.cumsum(rows) - rows)

    def row(self, car: AnyArray, frame: AnyArray) -> AnyArray:
        """The row of `car` that is nearest to `frame`."""
        first = self.first[car]
        return self.first_row[car] + (frame - first).clip(0, self.last[car] - first)

    def pose(self, car: AnyArray, progress: AnyArray) -> AnyArray:
        """[..., 4] on the route, which goes straight on past its ends."""
        return self._pose_and_slip(car, progress)[0]

    def bodies(self, car: AnyArray, progress: AnyArray, speed: AnyArray) -> Bodies:
        pose, slip = self._pose_and_slip(car, progress)
        return Bodies(pose, speed, self.size[car], slip)

    def _pose_and_slip(self, car: AnyArray, progress: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = self.poses.__array_namespace__()
        length, segments = self.route_length[car], self.segments[car]
        inside = progress.clip(0, length)
        place = inside / xp.maximum(length, 1e-6) * segments
        segment = xp.minimum(place.astype(segments.dtype), segments - 1)
        before, after = (self.poses[self.first_pose[car] + segment + end] for end in (0, 1))
        pose = before + (place - segment)[..., None] * (after - before)
        beyond, heading = progress - inside, pose[..., 2]
        x, y = pose[..., 0] + beyond * xp.cos(heading), pose[..., 1] + beyond * xp.sin(heading)
        curvature = xp.where(abs(beyond) > 1, 0, pose[..., 3])
        return xp.stack([x, y, heading, curvature], axis=-1), pose[..., 4]


def boxes_overlap(a: AnyArray, b: AnyArray) -> AnyArray:
    """bool [...]: whether two boxes meet, by the separating-axis test. Touching counts."""
    xp = (a[..., 0] + b[..., 0]).__array_namespace__()
    # Subtracting the centres first keeps float32 exact enough far from the origin.
    x, y = b[..., 0] - a[..., 0], b[..., 1] - a[..., 1]
    (cos_a, sin_a), (cos_b, sin_b) = ((xp.cos(box[..., 2]), xp.sin(box[..., 2])) for box in (a, b))
    cos, sin = abs(cos_a * cos_b + sin_a * sin_b), abs(cos_a * sin_b - sin_a * cos_b)

    def meet_on_axes(own: AnyArray, other: AnyArray, c: AnyArray, s: AnyArray) -> AnyArray:
        along = own[..., 3] + other[..., 3] * cos + other[..., 4] * sin
        across = own[..., 4] + other[..., 3] * sin + other[..., 4] * cos
        return (2 * abs(x * c + y * s) <= along) & (2 * abs(y * c - x * s) <= across)

    return meet_on_axes(a, b, cos_a, sin_a) & meet_on_axes(b, a, cos_b, sin_b)
