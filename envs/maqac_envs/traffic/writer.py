"""Write a recording as a track file."""

import os
from pathlib import Path

import numpy as np

from maqac_envs.files import write_atomically
from maqac_envs.traffic.reading.columns import COLUMNS
from maqac_envs.traffic.recording import Recording


def write_recording(recording: Recording, path: str | os.PathLike[str]) -> None:
    """Write a new track file in the INTERACTION format. Every vehicle's type is "car"."""
    path = Path(path)
    if path.exists():
        raise ValueError(f"{path} exists already; delete it or choose another name")
    case = [] if recording.case is None else [str(recording.case)]
    lines = [",".join(["case_id"] * len(case) + list(COLUMNS))]
    for track in recording.tracks:
        motion = np.column_stack([track.position, track.velocity, track.heading]).tolist()
        for frame, values in enumerate(motion, track.first_frame):
            labels = [*case, str(track.id), str(frame), f"{1000 * recording.dt * frame:.13g}"]
            measures = map(str, (*values, track.length, track.width))
            lines.append(",".join([*labels, "car", *measures]))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, "".join(line + "\n" for line in lines).encode())
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}; choose another place") from None
