"""Replay recordings and save them as a dataset."""

import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from maqac_envs.archives import SUFFIX
from maqac_envs.files import require_new
from maqac_envs.registry import make
from maqac_envs.traffic import observations
from maqac_envs.traffic.boxes import boxes_overlap
from maqac_envs.traffic.cars import Bodies
from maqac_envs.traffic.env import DEFAULTS, check_options
from maqac_envs.traffic.scenes import Integers, Scene
from maqac_envs.traffic.snapshots import traffic_of
from maqac_envs.traffic.sources import as_list, load_scenes
from maqac_envs.traffic.storage import pack_scene
from maqac_envs.validation import require_known
from maqac_rollout.datasets import write_entry
from maqac_rollout.traffic.controllers import Motion, check_controller, replay
from maqac_rollout.traffic.rows import expert_rows

Summary = dict[str, Any]
_PATH_CHUNK = 4096  # rows, to bound the temporary arrays


def generate_expert_data(
    recordings: Any = None,
    *,
    out: str | os.PathLike[str] = "expert_data",
    controller: str = "smooth",
    mu: float = 0.0,
    strict: bool = False,
    **env_options: Any,
) -> list[dict[str, Any]]:
    """Add an entry for each recording to the dataset `out`, and return their summaries.

    A bad recording does not stop the others: its ValueError comes once they are saved.

    Args:
        recordings: a track file, the seed of a synthetic recording, a `Recording`, another
            dataset, or a list of these. By default the synthetic recording of seed 0.
        out: the dataset's folder. An existing entry is never replaced.
        controller: "smooth" for labels to learn from, or "exact" for `intersim`'s.
        mu: the exact controller's penalty on acceleration.
        strict: refuse a recording whose replay has a collision, instead of warning.
        **env_options: those of `make("traffic")`, which shape the stored timesteps.
    """
    summaries, errors = [], []
    for outcome in Expert(Path(out), controller, mu, strict, env_options).run(recordings):
        if isinstance(outcome, ValueError):
            errors.append(outcome)
            continue
        summaries.append(outcome)
        if outcome["collisions"] and not strict:
            warnings.warn(describe_collisions(outcome), stacklevel=2)
        if outcome["map_error"]:
            warnings.warn(outcome["map_error"], stacklevel=2)
    if errors:
        more = f" (and {len(errors) - 1} more failed)" if len(errors) > 1 else ""
        raise ValueError(f"{errors[0]}{more}") from errors[0]
    return summaries


@dataclasses.dataclass(frozen=True)
class Expert:
    """The arguments of `generate_expert_data`, checked before any file is read."""

    out: Path
    controller: str
    mu: float
    strict: bool
    env_options: Mapping[str, Any]

    def __post_init__(self) -> None:
        check_controller(self.controller, self.mu)
        options = {name: value for name, value in DEFAULTS.items() if name != "recordings"}
        for name in self.env_options:
            require_known("env option", name, options)
        check_options(**{**options, **self.env_options})

    def run(self, recordings: Any) -> Iterator[Summary | ValueError]:
        """Each recording's summary as soon as it is known, and each error in its place."""
        for source in as_list(0 if recordings is None else recordings):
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
        recording, out = scene.recording, self.out.expanduser()
        require_new(out / f"{recording.name}{SUFFIX}")
        scene = dataclasses.replace(scene, chords=self.controller == "exact")
        env = make("traffic", recordings=scene, **self.env_options)
        motion = replay(scene, self.controller, self.mu)
        bodies = scene.cars.bodies(scene.row_car, motion.progress, motion.speed)
        collided = scene.overlapping_rows(bodies.boxes)
        try:
            road_map, map_error = scene.road_map, None
        except ValueError as error:  # only pictures need it
            road_map, map_error = None, f"{recording.name} is saved without its map: {error}"
        summary = _summarize(scene, motion, bodies, collided) | {"map_error": map_error}
        summary |= {"controller": self.controller, "mu": float(self.mu)}
        if self.strict and len(collided):
            return summary | {"entry": None}
        info, arrays = pack_scene(recording, road_map)
        entry = write_entry(
            out,
            recording.name,
            expert_rows(traffic_of(env), motion, bodies, collided),
            env,
            info=info | {"summary": summary},
            arrays=arrays | _table(scene, motion, bodies),
        )
        return summary | {"entry": str(entry)}


def describe_collisions(summary: Summary) -> str:
    collisions = summary["collisions"]
    recorded, first = sum(collision["in_recording"] for collision in collisions), collisions[0]
    return (
        f"{summary['name']} has {len(collisions)} collision{'s' * (len(collisions) > 1)} "
        f"({recorded} in the recording too), the first between cars {first['ids'][0]} and "
        f"{first['ids'][1]} at frame {first['frames'][0]}"
    )


def _summarize(scene: Scene, motion: Motion, bodies: Bodies, collided: Integers) -> Summary:
    recording, frame = scene.recording, scene.row_frame
    deviation = np.linalg.norm(bodies.pose[:, :2] - scene.recorded_boxes[:, :2], axis=1)
    actions = motion.acceleration[(frame > 0) & (frame < frame.max())]  # those that are loaded
    return {
        **{name: getattr(recording, name) for name in ("name", "location", "track", "case")},
        "rows": len(actions),
        "recorded_rows": len(frame),
        "vehicles": len(scene.tracks),
        "max_deviation_m": float(deviation.max()),
        "action_std": float(actions.std()) if len(actions) else 0.0,
        "collisions": _collisions(scene, collided),
        "repairs": dict(recording.repairs),
    }


def _collisions(scene: Scene, collided: Integers) -> list[dict[str, Any]]:
    """One for each pair of cars and unbroken run of frames, the earliest first."""
    if not len(collided):
        return []
    collided = collided[np.lexsort((collided[:, 0], *scene.row_car[collided].T))]
    pair, frame = scene.row_car[collided], scene.row_frame[collided[:, 0]]
    breaks = np.flatnonzero((np.diff(frame) != 1) | np.diff(pair, axis=0).any(axis=1)) + 1
    recorded = boxes_overlap(*scene.recorded_boxes[collided.T])
    runs = [
        {
            "frames": (frame[run] + scene.tracks[0].first_frame).tolist(),
            "ids": sorted(int(scene.tracks[car].id) for car in pair[run[0]]),
            "in_recording": bool(recorded[run].any()),
        }
        for run in np.split(np.arange(len(frame)), breaks)
    ]
    return sorted(runs, key=lambda run: (run["frames"][0], run["ids"]))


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
