"""Turn the `recordings` option into scenes, and keep a scene inside a dataset's entry."""

import functools
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from maqac_envs.archives import SUFFIX, Archive, entry_paths, read_archive
from maqac_envs.files import user_path
from maqac_envs.traffic.reading.lanelet import RoadMap
from maqac_envs.traffic.reading.locations import TRACK_FOLDERS
from maqac_envs.traffic.reading.track_files import read_recordings
from maqac_envs.traffic.recording import Floats, Recording, Track
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.traffic.synthetic.recordings import synthetic_recording

DEFAULT_SEEDS = (0, 1, 2, 3)
MAX_RECORDINGS = 100_000

_FACTS = ("name", "location", "track", "case", "dt", "rows", "repairs")
_PER_TRACK = ("id", "first_frame", "length", "width")
_PER_ROW = ("position", "velocity", "heading")


def load_scenes(recordings: Any) -> list[Scene]:
    """The scenes of one source or of a list of them; None stands for `DEFAULT_SEEDS`."""
    sources = as_list(DEFAULT_SEEDS if recordings is None else recordings)
    return [scene for source in sources for scene in _scenes(source)]


def as_list(recordings: Any) -> list[Any]:
    if not isinstance(recordings, Sequence) or isinstance(recordings, str | bytes):
        return [recordings]
    if not recordings:
        raise ValueError("recordings is an empty list; name at least one, or leave it out")
    if len(recordings[: MAX_RECORDINGS + 1]) > MAX_RECORDINGS:
        raise ValueError(f"recordings has more than the limit of {MAX_RECORDINGS:,}; name fewer")
    return list(recordings)


def _scenes(source: Any) -> list[Scene]:
    if isinstance(source, Scene):
        return [source]
    if isinstance(source, Recording):
        if not source.tracks:
            raise ValueError(f"the recording {source.name} has no vehicles; leave it out")
        return [Scene(source)]
    if isinstance(source, numbers.Integral) and not isinstance(source, bool):
        return [_synthetic(int(source))]
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            "recordings must be a track file, a dataset's folder, the seed of a synthetic "
            f"recording, a Recording or a list of these, not {source!r}"
        )
    path = user_path(source)
    if path.is_dir() and not any(path.glob(f"*{SUFFIX}")):
        _refuse_track_folder(path)
    if path.is_dir() or path.suffix == SUFFIX:
        return [unpack_scene(read_archive(entry)) for entry in entry_paths(path)]
    return [Scene(recording) for recording in read_recordings(path)]


def _refuse_track_folder(folder: Path) -> None:
    patterns = ("*.csv", *(f"{parent}/*/*.csv" for parent in TRACK_FOLDERS))
    if any(any(folder.glob(pattern)) for pattern in patterns):
        raise ValueError(
            f"{folder} is a folder of track files, not a dataset; name the files themselves, or "
            "give `maqac expert` the folder that holds recorded_trackfiles/ as --root"
        )


@functools.lru_cache(maxsize=2 * len(DEFAULT_SEEDS))
def _synthetic(seed: int) -> Scene:
    return Scene(synthetic_recording(seed))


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
        rows = len(archive.arrays["extra/recording/heading"])
        if not len(frames) or frames.min() < 1 or frames.sum() != rows:
            raise ValueError(f"{archive.path} is damaged: its tracks do not add up to its rows")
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
