"""Replay recordings and save them as a dataset."""

import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from maqac_envs.archives import SUFFIX
from maqac_envs.files import require_new, user_path
from maqac_envs.registry import make
from maqac_envs.traffic.reading.lanelet import checked_origin
from maqac_envs.traffic.reading.locations import track_files
from maqac_envs.traffic.recording import Origin
from maqac_envs.traffic.simulation import observations
from maqac_envs.traffic.simulation.cars import Bodies
from maqac_envs.traffic.simulation.env import DEFAULTS, check_options, traffic_of
from maqac_envs.traffic.simulation.scene_loading import as_list, load_scenes, pack_scene
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.traffic.synthetic import recordings as synthetic
from maqac_envs.validation import require_integer, require_known
from maqac_rollout.datasets import write_entry
from maqac_rollout.traffic.controllers import Motion, check_controller, replay
from maqac_rollout.traffic.labels import (
    LABELS_VERSION,
    Summary,
    describe_collisions,
    label_facts,
    list_warnings,
    summarize,
)
from maqac_rollout.traffic.rows import expert_rows

_PATH_CHUNK = 4096  # rows, to bound the temporary arrays


def generate_expert_data(
    recordings: Any = None,
    *,
    root: str | os.PathLike[str] | None = None,
    loc: int | str | None = None,
    track: int | None = None,
    all_tracks: bool = False,
    out: str | os.PathLike[str] = "expert_data",
    controller: str = "smooth",
    mu: float = 0.0,
    strict: bool = False,
    map_origin: Origin | None = None,
    **env_options: Any,
) -> list[dict[str, Any]]:
    """Add an entry for each recording to the dataset `out`, and return their summaries.

    A bad recording does not stop the others: its ValueError comes once they are saved.

    Args:
        recordings: a track file, the seed of a synthetic recording, a `Recording`, another
            dataset, or a list of these. By default the synthetic recording of seed `track`.
        root: in place of `recordings`, the folder that holds `recorded_trackfiles/`.
        loc: a location under `root`, by name or from 0 to 4; by default 0.
        track: the number of its track file; by default 0.
        all_tracks: take every track file of the location.
        out: the dataset's folder. An existing entry is never replaced.
        controller: "smooth" for labels to learn from, or "exact" for `intersim`'s.
        mu: the exact controller's penalty on acceleration.
        strict: refuse a recording whose replay has a collision, instead of warning.
        map_origin: for a map in true degrees, the latitude and longitude at which x = y = 0, or
            "utm" if x and y are UTM coordinates.
        **env_options: those of `make("traffic")`, which shape the stored timesteps.
    """
    expert = Expert(Path(out), controller, mu, strict, env_options, map_origin)
    summaries, errors = [], []
    for outcome in expert.run(choose_sources(recordings, root, loc, track, all_tracks)):
        if isinstance(outcome, ValueError):
            errors.append(outcome)
            continue
        summaries.append(outcome)
        for warning in list_warnings(outcome):
            warnings.warn(warning, stacklevel=2)
    if errors:
        more = f" (and {len(errors) - 1} more failed)" if len(errors) > 1 else ""
        raise ValueError(f"{errors[0]}{more}") from errors[0]
    return summaries


def choose_sources(
    recordings: Any,
    root: str | os.PathLike[str] | None,
    loc: int | str | None,
    track: int | None,
    all_tracks: bool,
) -> list[Any]:
    """What was given, or else track files under `root`, or else one synthetic seed."""
    if recordings is not None:
        if all_tracks or any(choice is not None for choice in (root, loc, track)):
            raise ValueError("give either track files, or a root with a loc and a track, not both")
        return as_list(recordings)
    if all_tracks and track is not None:
        raise ValueError("ask for either one track or all tracks, not both")
    track = 0 if track is None else track
    require_integer("track", track, minimum=0)
    if root is not None:
        return track_files(root, loc=0 if loc is None else loc, track=track, all_tracks=all_tracks)
    if all_tracks or loc not in (None, synthetic.LOCATION):
        raise ValueError(
            "a location's tracks need a root (--root), the folder that holds recorded_trackfiles/"
        )
    return [track]


@dataclasses.dataclass(frozen=True)
class Expert:
    """The arguments of `generate_expert_data`, checked before any file is read."""

    out: Path
    controller: str
    mu: float
    strict: bool
    env_options: Mapping[str, Any]
    map_origin: Origin | None = None

    def __post_init__(self) -> None:
        check_controller(self.controller, self.mu)
        checked_origin(self.map_origin)
        options = {name: value for name, value in DEFAULTS.items() if name != "recordings"}
        for name in self.env_options:
            require_known("env option", name, options)
        check_options(**{**options, **self.env_options})

    def run(self, sources: list[Any]) -> Iterator[Summary | ValueError]:
        """Each recording's summary as soon as it is known, and each error in its place."""
        for source in sources:
            try:
                scenes = load_scenes([source])
            except ValueError as error:
                yield error
                continue
            for scene in scenes:
                try:
                    summary = self._save(scene)
                except ValueError as error:
                    yield error
                    continue
                yield summary
                if summary["entry"] is None:
                    yield ValueError(f"{describe_collisions(summary)}; strict, so it was not saved")

    def _save(self, scene: Scene) -> Summary:
        recording, out = scene.recording, user_path(self.out)
        if self.map_origin is not None:
            if recording.map_path is None:
                raise ValueError(
                    f"{recording.name} has no map file to place; give its track file, with "
                    f"{recording.location}.osm beside it, or leave the map's origin out"
                )
            recording = dataclasses.replace(recording, map_origin=self.map_origin)
        require_new(out / f"{recording.name}{SUFFIX}")
        scene = dataclasses.replace(scene, recording=recording, chords=self.controller == "exact")
        env = make("traffic", recordings=scene, **self.env_options)
        motion = replay(scene, self.controller, self.mu)
        bodies = scene.cars.bodies(scene.row_car, motion.progress, motion.speed)
        collided = scene.overlapping_rows(bodies.boxes)
        try:
            road_map, map_error = scene.road_map, None
        except ValueError as error:  # only pictures need it
            road_map, map_error = None, f"{recording.name} is saved without its map: {error}"
        summary = summarize(scene, motion, bodies, collided) | {"map_error": map_error}
        summary |= label_facts(recording, motion.acceleration, traffic_of(env).max_acceleration)
        summary |= {"controller": self.controller, "mu": float(self.mu)}
        if self.strict and len(collided):
            return summary | {"entry": None}
        info, arrays = pack_scene(recording, road_map)
        entry = write_entry(
            out,
            recording.name,
            expert_rows(traffic_of(env), motion, bodies, collided),
            env,
            info=info | {"summary": summary, "labels_version": LABELS_VERSION},
            arrays=arrays | _table(scene, motion, bodies),
        )
        return summary | {"entry": str(entry)}


def _table(scene: Scene, motion: Motion, bodies: Bodies) -> dict[str, Any]:
    """Every row by frame and then by id. The loaders work out the relative states."""
    ids = np.array([track.id for track in scene.tracks])[scene.row_car]
    order = np.lexsort((ids, scene.row_frame))
    state = observations.state_of(bodies)
    path = np.empty((len(order), len(observations.RAW_PATH), 2), np.float32)
    for start in range(0, len(order), _PATH_CHUNK):
        rows = order[start : start + _PATH_CHUNK, None]
        poses = scene.cars.pose(scene.row_car[rows], motion.progress[rows] + observations.RAW_PATH)
        path[start : start + _PATH_CHUNK] = poses[..., :2] - state[rows, :2]
    state[:, :2] += scene.origin
    return {
        "expert/frame": scene.row_frame[order] + scene.tracks[0].first_frame,
        "expert/track_id": ids[order],
        "expert/state": state[order],
        "expert/progress": motion.progress[order],
        "expert/action": motion.acceleration[order, None],
        "expert/path": path,  # relative to the car, which keeps float32 exact enough anywhere
    }
