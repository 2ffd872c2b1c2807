"""Judge an expert's labels: how well the replay kept to its recording, and how noisy that was."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from maqac_envs.archives import Archive
from maqac_envs.traffic.recording import Floats, Recording
from maqac_envs.traffic.simulation.cars import Bodies, boxes_overlap
from maqac_envs.traffic.simulation.scene_loading import unpack_scene
from maqac_envs.traffic.simulation.scenes import Integers, Scene
from maqac_envs.traffic.simulation.smoothing import stale_rows, tracker_noise
from maqac_rollout.traffic.controllers import Motion

Summary = dict[str, Any]

# Raise it when a recording's labels change, and teach `_is_outdated` which recordings those are.
# 1, which entries do not state: the smooth controller followed the zigzags of a noisy track.
LABELS_VERSION = 2

_FEW_CLIPPED = 0.01  # a share of the labels; people do brake hard now and then
_UNDRIVABLE = 12.0  # m/s^2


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


def label_facts(recording: Recording, labels: Floats, max_acceleration: float) -> dict[str, Any]:
    """The summary's entries for the accelerations `labels` [N] of all the recording's rows."""
    noises = _noises(recording)
    return {
        "noisy_vehicles": len(noises),
        "noise_m": float(np.median(noises)) if noises else 0.0,
        "max_action": float(abs(labels).max()),
        "clipped_share": float(np.mean(abs(labels) > max_acceleration)),
    }


def describe_noise(summary: Summary) -> str:
    return (
        f"the positions of {summary['noisy_vehicles']:,} of its {summary['vehicles']:,} vehicles "
        f"have about {summary['noise_m']:.2f} m of noise"
    )


def describe_doubts(summary: Summary) -> str | None:
    """Why a learner should not trust these labels, if there is a reason."""
    if summary["clipped_share"] <= _FEW_CLIPPED and summary["max_action"] <= _UNDRIVABLE:
        return None
    noise = f", and {describe_noise(summary)}" if summary["noisy_vehicles"] else ""
    advice = "check the tracks for jumps and their units, or raise the option max_acceleration"
    if summary["controller"] == "exact":
        advice = "the exact controller follows all noise, so use the smooth one to learn from"
    return (
        f"{summary['name']} has labels of up to {summary['max_action']:,.1f} m/s^2, of which "
        f"{100 * summary['clipped_share']:.3g}% are clipped for training{noise}; {advice}"
    )


def warn_if_outdated(archives: Iterable[Archive]) -> None:
    """Entries stay as they were written, so say if `maqac expert` would now label them better."""
    if outdated := [archive.path for archive in archives if _is_outdated(archive)]:
        more = f" and {len(outdated) - 1:,} more" if len(outdated) > 1 else ""
        warnings.warn(
            f"an earlier maqac left the noise of the tracks in the labels of {outdated[0]}{more}; "
            f"label them again with `maqac expert {outdated[0].parent} --out NEW` and the same "
            "--env-option flags",
            stacklevel=3,
        )


def _is_outdated(archive: Archive) -> bool:
    with archive.parsing():
        info = archive.meta["info"]
        is_smooth = info.get("summary", {}).get("controller") == "smooth"
        if not is_smooth or info.get("labels_version", 1) >= LABELS_VERSION:
            return False
    return bool(_noises(unpack_scene(archive).recording))


def _noises(recording: Recording) -> list[float]:
    noises = (tracker_noise(track.position, recording.dt) for track in recording.tracks)
    return [noise for noise in noises if noise]
