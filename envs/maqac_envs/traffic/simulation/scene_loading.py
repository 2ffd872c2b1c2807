"""Turn the `recordings` option into scenes."""

import functools
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from maqac_envs.archives import SUFFIX, entry_paths, read_archive
from maqac_envs.files import user_path
from maqac_envs.traffic.reading.locations import TRACK_FOLDERS
from maqac_envs.traffic.reading.reader import read_recordings
from maqac_envs.traffic.recording import Recording
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.traffic.simulation.stored_scenes import unpack_scene
from maqac_envs.traffic.synthetic.recordings import synthetic_recording

DEFAULT_SEEDS = (0, 1, 2, 3)


def load_scenes(recordings: Any) -> list[Scene]:
    """The scenes of one source or of a list of them; None stands for `DEFAULT_SEEDS`."""
    sources = as_list(DEFAULT_SEEDS if recordings is None else recordings)
    return [scene for source in sources for scene in _scenes(source)]


def as_list(recordings: Any) -> list[Any]:
    if not isinstance(recordings, Sequence) or isinstance(recordings, str | bytes):
        return [recordings]
    if not recordings:
        raise ValueError("recordings is an empty list; name at least one, or leave it out")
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
