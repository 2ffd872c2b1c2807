"""Tell by their content whether held-out recordings are also trained on."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from maqac_envs.traffic.recording import Track
from maqac_envs.traffic.simulation.scene_loading import as_list, load_scenes
from maqac_envs.traffic.simulation.scenes import Integers, Scene

_FEWEST_PLACES = 5  # one car may well be parked on the same spot in two recordings
_MIXERS = np.array([0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5])


def require_unseen(held_out: list[Scene], own: list[Scene], trained_on: Sequence[Any]) -> None:
    """Refuse `held_out` if it shares a drive with the env's `own` scenes or with `trained_on`.

    Names, ids and times do not count, so a file that was renamed, cut or joined is found too.
    """
    trained = own + [scene for source in trained_on for scene in _scenes_behind(source)]
    for scenes, others in [(held_out, trained), (trained, held_out)]:
        tracks = [(scene, track) for scene in scenes for track in scene.tracks]
        theirs = [_places(track) for scene in others for track in scene.tracks]
        known = np.sort(np.concatenate(theirs))
        for scene, track in tracks:
            places = _places(track)
            shared = known[np.searchsorted(known, places) % len(known)] == places
            if len(places) >= _FEWEST_PLACES and shared.mean() > 0.5:
                where = "held out, but is also trained on"
                where = where if scenes is held_out else "trained on, but is also held out"
                raise ValueError(
                    f"the drive of vehicle {track.id} of {scene.recording.name} is {where}; "
                    "hold out recordings that training does not see"
                )


def _scenes_behind(source: Any) -> list[Scene]:
    """Those of a dataset, or of an earlier env's options, as far as they can still be read."""
    sources = [source] if isinstance(source, str | os.PathLike) else []
    if isinstance(source, Mapping) and "recordings" in source:
        sources = as_list(source["recordings"])
    scenes = []
    for one in sources:
        with contextlib.suppress(ValueError):
            scenes += load_scenes(one)
    return scenes


def _places(track: Track) -> Integers:
    """A hash of each place that a car of this size has been at, to the centimetre."""
    size = np.broadcast_to([track.length, track.width], track.position.shape)
    return np.unique(np.rint(100 * np.hstack([track.position, size])).astype(np.int64) @ _MIXERS)
