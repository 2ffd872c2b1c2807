"""How well a replay kept to its recording, as an object that JSON can hold."""

from typing import Any

import numpy as np

from maqac_envs.traffic.simulation.boxes import boxes_overlap
from maqac_envs.traffic.simulation.cars import Bodies
from maqac_envs.traffic.simulation.scenes import Integers, Scene
from maqac_envs.traffic.simulation.smoothing import stale_rows
from maqac_rollout.traffic.controllers import Motion
from maqac_rollout.traffic.labels import describe_doubts

Summary = dict[str, Any]


def list_warnings(summary: Summary) -> list[str]:
    """What a user should know about an entry before training on it."""
    if summary["entry"] is None:
        return []
    collisions = describe_collisions(summary) if summary["collisions"] else None
    return [text for text in (collisions, describe_doubts(summary), summary["map_error"]) if text]


def describe_collisions(summary: Summary) -> str:
    collisions = summary["collisions"]
    recorded, first = sum(collision["in_recording"] for collision in collisions), collisions[0]
    return (
        f"{summary['name']} has {len(collisions)} collision{'s' * (len(collisions) > 1)} "
        f"({recorded} in the recording too), the first between cars {first['ids'][0]} and "
        f"{first['ids'][1]} at frame {first['frames'][0]}"
    )


def summarize(scene: Scene, motion: Motion, bodies: Bodies, collided: Integers) -> Summary:
    recording, frame = scene.recording, scene.row_frame
    deviation = np.linalg.norm(bodies.pose[:, :2] - scene.recorded_boxes[:, :2], axis=1)
    actions = motion.acceleration[(frame > 0) & (frame < frame.max())]  # those that are loaded
    stale = sum(int(stale_rows(track.position, recording.dt).sum()) for track in scene.tracks)
    return {
        **{name: getattr(recording, name) for name in ("name", "location", "track", "case")},
        "rows": len(actions),
        "recorded_rows": len(frame),
        "vehicles": len(scene.tracks),
        "max_deviation_m": float(deviation.max()),
        "action_std": float(actions.std()) if len(actions) else 0.0,
        "collisions": _collisions(scene, collided),
        "repairs": recording.repairs
        | ({"stale_rows": stale} if stale and not scene.chords else {}),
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
