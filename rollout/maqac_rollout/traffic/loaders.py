"""Read expert data in the layouts of `intersim`: NumPy arrays, padded with NaN."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maqac_envs.archives import Archive, entry_paths, read_archive
from maqac_envs.traffic.reading.locations import location_name
from maqac_envs.traffic.simulation.observations import relative_state
from maqac_envs.traffic.simulation.scene_loading import recording_facts
from maqac_envs.validation import require_integer
from maqac_rollout.traffic.labels import warn_if_outdated

_CHUNK = 4096  # rows, to bound the temporary arrays


def load_expert_data(
    folder: str | os.PathLike[str] = "expert_data",
    *,
    loc: int | str | None = None,
    track: int | None = None,
    case: int | None = None,
) -> dict[str, NDArray[Any]]:
    """N rows, ordered by frame and then by track id, without a recording's first and last frame.

    The keys are `state` [N, 5], `action` [N, 1], `relative_state` [N, M, 6], `path_x` and `path_y`
    [N, 20], `frame` [N] and `track_id` [N], for at most M cars in a frame. Unless `loc` and `track`
    pick one recording, all that match are joined and `scene` [N] holds their names.
    """
    archives = _select(folder, loc, track, case)
    warn_if_outdated(archives)
    parts, widths = zip(*map(_read, archives), strict=True)
    data = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    sizes = [len(part["frame"]) for part in parts]
    relative = np.full((sum(sizes), max(widths), 6), np.nan, np.float32)
    for part, block in zip(parts, np.split(relative, np.cumsum(sizes)[:-1]), strict=True):
        _fill_relative_states(part, block)
    data["relative_state"] = relative
    if loc is None or track is None or len(archives) > 1:
        data["scene"] = np.repeat([archive.path.stem for archive in archives], sizes)
    return data


def load_expert_data_raw(
    folder: str | os.PathLike[str] = "expert_data",
    *,
    loc: int | str | None = None,
    track: int | None = None,
    case: int | None = None,
) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
    """One recording's joint observations and its actions [T, M, 1], for the T frames with rows.

    The observations are `frame` [T], `track_id` [T, M], `state` [T, M, 5], `relative_state`
    [T, M, M, 6], `path_x` and `path_y` [T, M, 20]. An unused slot is NaN, with the id -1.
    """
    archive, *others = _select(folder, loc, track, case)
    if others:
        raise ValueError(
            f"{len(others) + 1} recordings of {folder} match, such as {archive.path.stem} and "
            f"{others[0].path.stem}; pick one with loc=, track= and case=, or give its entry's path"
        )
    data = load_expert_data(archive.path)
    del data["scene"]
    frames, first, time = np.unique(data.pop("frame"), return_index=True, return_inverse=True)
    slot, width = np.arange(len(time)) - first[time], data["relative_state"].shape[1]
    joint = {"frame": frames}
    for key, column in data.items():
        padding = -1 if key == "track_id" else np.nan
        joint[key] = np.full((len(frames), width, *column.shape[1:]), padding, column.dtype)
        joint[key][time, slot] = column
    actions = joint.pop("action")
    return joint, actions


def _select(
    folder: str | os.PathLike[str], loc: int | str | None, track: int | None, case: int | None
) -> list[Archive]:
    for name, number in (("track", track), ("case", case)):
        if number is not None:
            require_integer(name, number, minimum=0)
    asked = {"location": None if loc is None else location_name(loc), "track": track, "case": case}
    asked = {name: value for name, value in asked.items() if value is not None}
    archives = [read_archive(path) for path in entry_paths(folder)]
    chosen = [one for one in archives if asked.items() <= _labels(one).items()]
    if not chosen:
        wanted = " and ".join(f"{name} {value!r}" for name, value in asked.items())
        names = ", ".join(one.path.stem for one in archives[:5]) + ", ..." * (len(archives) > 5)
        raise ValueError(f"{folder} has no recording with {wanted}; it has {names}")
    return chosen


def _labels(archive: Archive) -> dict[str, Any]:
    facts = recording_facts(archive)
    return {name: facts[name] for name in ("location", "track", "case")}


def _read(archive: Archive) -> tuple[dict[str, NDArray[Any]], int]:
    """The columns, and the most cars in one frame."""
    with archive.parsing():
        keys = ("state", "action", "path", "frame", "track_id")
        data = {key: archive.arrays[f"extra/expert/{key}"] for key in keys}
    frame = data["frame"]
    kept = (frame > frame[0]) & (frame < frame[-1])
    data = {key: column[kept] for key, column in data.items()}
    path = data.pop("path")
    data["path_x"], data["path_y"] = (path[..., axis] + data["state"][:, [axis]] for axis in (0, 1))
    return data, int(np.unique(frame, return_counts=True)[1].max())


def _fill_relative_states(part: dict[str, NDArray[Any]], relative: NDArray[Any]) -> None:
    """Slot j is the j-th car of the row's frame; the row's own slot stays NaN."""
    frame, state = part["frame"], part["state"]
    for start in range(0, len(frame), _CHUNK):
        rows = np.arange(start, min(start + _CHUNK, len(frame)))[:, None]
        others = np.searchsorted(frame, frame[rows]) + np.arange(relative.shape[1])
        real = (others < np.searchsorted(frame, frame[rows], "right")) & (others != rows)
        own = np.broadcast_to(rows, others.shape)
        relative[start : start + _CHUNK][real] = relative_state(
            state[own[real]], state[others[real]]
        )
