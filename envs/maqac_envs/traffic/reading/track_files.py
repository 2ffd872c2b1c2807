"""Read and write track files of the INTERACTION dataset."""

import os
from collections import Counter

import numpy as np

from maqac_envs.files import new_file, user_path
from maqac_envs.traffic.reading.cleaning import clean_scene
from maqac_envs.traffic.reading.columns import COLUMNS, Rows, read_rows
from maqac_envs.traffic.reading.lanelet import checked_origin
from maqac_envs.traffic.reading.locations import find_map, identify
from maqac_envs.traffic.recording import Origin, Recording

MAX_CASES = 100_000


def read_recordings(
    path: str | os.PathLike[str], *, map_origin: Origin | None = None
) -> list[Recording]:
    """The scene in a `vehicle_tracks_NNN.csv`, or one scene for each `case_id`, in order.

    `Recording.repairs` counts what was skipped or repaired. What is ambiguous raises a ValueError
    that names the file, the line and the column.

    A map in true degrees needs `map_origin`: the latitude and longitude at which x = y = 0, or
    "utm" if x and y are UTM coordinates.
    """
    path, map_origin = user_path(path), checked_origin(map_origin)
    rows, pedestrians, notes = read_rows(path)
    name, location, track = identify(path)
    map_path = find_map(path, location)
    scenes = _scenes(rows)
    # What belongs to no scene is reported with the first.
    strays = sum(count for case, count in pedestrians.items() if case not in scenes)
    repairs = Counter(note_rows=notes, pedestrian_rows=strays)
    recordings = []
    for case, scene in scenes.items():
        repairs["pedestrian_rows"] += pedestrians[case]
        tracks, dt, kept = clean_scene(scene, repairs)
        recording = Recording(
            name=name if case is None else f"{name}_case{case}",
            location=location,
            track=track,
            case=case,
            dt=dt,
            tracks=tracks,
            rows=kept,
            repairs={kind: count for kind, count in sorted(repairs.items()) if count},
            map_path=map_path,
            map_origin=map_origin,
        )
        recordings.append(recording)
        repairs.clear()
    return recordings


def _scenes(rows: Rows) -> dict[int | None, Rows]:
    if "case_id" not in rows.columns:
        return {None: rows}
    order = np.argsort(rows["case_id"], kind="stable")
    cases, starts = np.unique(rows["case_id"][order], return_index=True)
    if len(cases) > MAX_CASES:
        raise ValueError(f"{rows.path} is over the limit of {MAX_CASES:,} cases; split it")
    parts = np.split(order, starts[1:])
    return {int(case): rows.take(part) for case, part in zip(cases, parts, strict=True)}


def write_recording(recording: Recording, path: str | os.PathLike[str]) -> None:
    """Write a new track file in the INTERACTION format. Every vehicle's type is "car"."""
    case = [] if recording.case is None else [str(recording.case)]
    lines = [",".join(["case_id"] * len(case) + list(COLUMNS))]
    for track in recording.tracks:
        motion = np.column_stack([track.position, track.velocity, track.heading]).tolist()
        for frame, values in enumerate(motion, track.first_frame):
            labels = [*case, str(track.id), str(frame), f"{1000 * recording.dt * frame:.13g}"]
            measures = map(str, (*values, track.length, track.width))
            lines.append(",".join([*labels, "car", *measures]))
    with new_file(user_path(path)) as file:
        file.write_bytes("".join(line + "\n" for line in lines).encode())
