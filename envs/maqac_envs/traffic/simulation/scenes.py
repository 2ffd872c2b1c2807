"""A recording prepared for the simulator, on the host. Shapes as in `cars.py`."""

import dataclasses
import functools
import heapq
import warnings

import numpy as np
from numpy.typing import NDArray

from maqac_envs.traffic.reading.lanelet import RoadMap, require_near
from maqac_envs.traffic.recording import Floats, Recording, Track
from maqac_envs.traffic.simulation.cars import Cars, boxes_overlap
from maqac_envs.traffic.simulation.routes import fit_route
from maqac_envs.traffic.synthetic.recordings import road_map

Integers = NDArray[np.int64]


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """Everything is worked out on first use. Positions are relative to `origin`."""

    recording: Recording
    _: dataclasses.KW_ONLY
    stored_map: RoadMap | None = None  # from a dataset's entry, in place of the recording's file
    chords: bool = False  # see `fit_route`

    @functools.cached_property
    def road_map(self) -> RoadMap | None:
        if self.stored_map is None:
            return road_map(self.recording)
        try:
            require_near(self.stored_map, self.recording)
        except ValueError as error:  # earlier versions stored such maps, and their runs still play
            warnings.warn(f"a map is left out: {error}", stacklevel=1)
            return None
        return self.stored_map

    @functools.cached_property
    def tracks(self) -> list[Track]:
        """In the order in which they enter."""
        return sorted(self.recording.tracks, key=lambda track: (track.first_frame, track.id))

    @functools.cached_property
    def bounds(self) -> Floats:
        """[2, 2]: the least and the greatest world x, y of any car's centre."""
        position = np.concatenate([track.position for track in self.tracks])
        return np.stack([position.min(axis=0), position.max(axis=0)])

    @functools.cached_property
    def origin(self) -> Floats:
        return np.asarray(self.bounds.mean(axis=0).round())

    @functools.cached_property
    def cars(self) -> Cars:
        origin, dt = self.origin, self.recording.dt
        routes = [fit_route(track, origin, dt, chords=self.chords) for track in self.tracks]
        return Cars.build(self.tracks, routes, self.tracks[0].first_frame)

    @functools.cached_property
    def row_car(self) -> Integers:
        """[N]"""
        return np.repeat(np.arange(len(self.tracks)), self.cars.last - self.cars.first + 1)

    @functools.cached_property
    def row_frame(self) -> Integers:
        """[N]"""
        frame: Integers = (self.cars.first - self.cars.first_row)[self.row_car]
        return frame + np.arange(len(frame))

    @functools.cached_property
    def by_frame(self) -> Integers:
        """[N]: the rows in the order of their frames, and then of their cars."""
        return np.argsort(self.row_frame, kind="stable")

    @functools.cached_property
    def recorded_boxes(self) -> Floats:
        """[N, 5], with the raw positions and headings."""
        position = np.concatenate([track.position for track in self.tracks]) - self.origin
        heading = np.concatenate([track.heading for track in self.tracks])
        return np.column_stack([position, heading, self.cars.size[self.row_car]])

    @functools.cached_property
    def slots(self) -> Integers:
        """[V]: the slot that the env gives each car if all keep to the recording."""
        taken: list[tuple[int, int]] = []  # a heap of the last frame and the slot
        free: list[int] = []
        slots = []
        for track in self.tracks:
            while taken and taken[0][0] + 1 < track.first_frame:  # one inactive row between
                heapq.heappush(free, heapq.heappop(taken)[1])
            slots.append(heapq.heappop(free) if free else len(taken))
            heapq.heappush(taken, (track.last_frame, slots[-1]))
        return np.array(slots)

    @functools.cached_property
    def overlapping_cars(self) -> Integers:
        """[k, 2]: the pairs that overlap at some time in the recording, raw or on their routes."""
        fitted = self.cars.bodies(self.row_car, self.cars.progress, self.cars.speed).boxes
        rows = np.concatenate([self.overlapping_rows(b) for b in (self.recorded_boxes, fitted)])
        return np.unique(self.row_car[rows], axis=0)

    def overlapping_rows(self, boxes: Floats) -> Integers:
        """[k, 2]: the pairs of rows of one frame whose `boxes` [N, 5] overlap."""
        order = self.by_frame
        frames, boxes = self.row_frame[order], boxes[order]
        x, y, reach = boxes[:, 0], boxes[:, 1], np.hypot(boxes[:, 3], boxes[:, 4]) / 2
        pairs = [np.zeros((0, 2), np.int64)]
        first, apart = np.arange(len(order)), 0
        while len(first):  # each row against the next of its frame, then the one after, and so on
            apart += 1
            first = first[first + apart < len(order)]
            first = first[frames[first] == frames[first + apart]]
            second = first + apart
            distance = np.hypot(x[first] - x[second], y[first] - y[second])
            near = first[distance <= reach[first] + reach[second]]
            met = near[boxes_overlap(boxes[near], boxes[near + apart])]
            pairs.append(np.column_stack([order[met], order[met + apart]]))
        return np.concatenate(pairs)
