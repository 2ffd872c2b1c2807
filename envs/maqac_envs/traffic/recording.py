"""A recorded scene of traffic, on the host and in float64."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Origin = tuple[float, float] | Literal["utm"]
"""The latitude and longitude at which x = y = 0, or "utm" if x and y are UTM's own."""


@dataclass(frozen=True, eq=False)
class Track:
    """One vehicle, with a row for each of n consecutive frames."""

    id: int
    first_frame: int
    position: Floats  # [n, 2]: the centre of the body, in world metres
    velocity: Floats  # [n, 2], in m/s
    heading: Floats  # [n], anticlockwise from +x
    length: float
    width: float

    @property
    def last_frame(self) -> int:
        return self.first_frame + len(self.position) - 1


@dataclass(frozen=True, eq=False)
class Recording:
    """One scene: a track file, or one case of a file that has a `case_id` column."""

    name: str  # <location>_trackNNN, and then _caseN for a case
    location: str
    track: int | None  # the NNN of vehicle_tracks_NNN.csv
    case: int | None
    dt: float  # seconds between frames
    tracks: tuple[Track, ...] = field(repr=False)  # vehicles only, sorted by id
    rows: int  # vehicle rows kept
    repairs: dict[str, int] = field(default_factory=dict)  # what was skipped or repaired
    map_path: Path | None = None
    map_origin: Origin | None = field(default=None, kw_only=True)  # by default INTERACTION's: 0, 0

    @property
    def first_frame(self) -> int:
        return min(track.first_frame for track in self.tracks)

    @property
    def last_frame(self) -> int:
        return max(track.last_frame for track in self.tracks)


def wrap_angle(angle: Floats) -> Floats:
    return (angle + np.pi) % (2 * np.pi) - np.pi
