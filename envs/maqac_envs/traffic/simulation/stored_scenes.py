"""A recording and its map inside a dataset's entry, which so needs no other file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maqac_envs.archives import Archive
from maqac_envs.traffic.reading.lanelet import RoadMap
from maqac_envs.traffic.recording import Floats, Recording, Track
from maqac_envs.traffic.simulation.scenes import Scene

_FACTS = ("name", "location", "track", "case", "dt", "rows", "repairs")
_PER_TRACK = ("id", "first_frame", "length", "width")
_PER_ROW = ("position", "velocity", "heading")


def pack_scene(
    recording: Recording, road_map: RoadMap | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entry's `info` and its extra arrays."""
    tracks = recording.tracks
    info: dict[str, Any] = {"recording": {fact: getattr(recording, fact) for fact in _FACTS}}
    arrays = {"recording/frames": np.array([len(track.position) for track in tracks])}
    for name in (*_PER_TRACK, *_PER_ROW):
        join = np.array if name in _PER_TRACK else np.concatenate
        arrays[f"recording/{name}"] = join([getattr(track, name) for track in tracks])
    info["map"] = None
    if road_map is not None:
        lines = [line for lines in road_map.lines.values() for line in lines]
        info["map"] = {
            "lines": {
                kind: [len(line) for line in road_map.lines[kind]] for kind in road_map.lines
            },
            "lanes": [len(lane) for lane in road_map.lanes],
        }
        arrays["map/lines"], arrays["map/lanes"] = (
            np.concatenate([np.zeros((0, 2)), *shapes]) for shapes in (lines, road_map.lanes)
        )
    return info, arrays


def recording_facts(archive: Archive) -> dict[str, Any]:
    """The name, location, track, case and so on of an entry's recording."""
    with archive.parsing():
        if "recording" not in archive.meta["info"]:
            raise ValueError(
                f"{archive.path} holds no traffic recording; give a folder that `maqac expert` "
                "wrote"
            )
        return {fact: archive.meta["info"]["recording"][fact] for fact in _FACTS}


def unpack_scene(archive: Archive) -> Scene:
    facts = recording_facts(archive)
    with archive.parsing():
        frames = archive.arrays["extra/recording/frames"]
        columns: dict[str, Any] = {}
        for name in (*_PER_TRACK, *_PER_ROW):
            stored = archive.arrays[f"extra/recording/{name}"]
            columns[name] = stored.tolist() if name in _PER_TRACK else _split(stored, list(frames))
        tracks = tuple(
            Track(**dict(zip(columns, values, strict=True)))
            for values in zip(*columns.values(), strict=True)
        )
        return Scene(Recording(**facts, tracks=tracks), stored_map=_unpack_map(archive))


def _unpack_map(archive: Archive) -> RoadMap | None:
    sizes = archive.meta["info"]["map"]
    if sizes is None:
        return None
    kinds = _split(archive.arrays["extra/map/lines"], [sum(n) for n in sizes["lines"].values()])
    lines = {
        kind: _split(points, counts)
        for (kind, counts), points in zip(sizes["lines"].items(), kinds, strict=True)
    }
    return RoadMap(lines, _split(archive.arrays["extra/map/lanes"], sizes["lanes"]))


def _split(joined: Floats, sizes: Sequence[int]) -> tuple[Floats, ...]:
    return tuple(np.split(joined, np.cumsum(sizes, dtype=int))[:-1])
