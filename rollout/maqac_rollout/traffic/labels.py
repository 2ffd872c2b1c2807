"""Judge an expert's labels: how noisy their tracks were, and whether they are still today's."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from maqac_envs.archives import Archive
from maqac_envs.traffic.recording import Floats, Recording
from maqac_envs.traffic.simulation.smoothing import tracker_noise
from maqac_envs.traffic.simulation.stored_scenes import unpack_scene

# Raise it when a recording's labels change, and teach `_is_outdated` which recordings those are.
# 1, which entries do not state: the smooth controller followed the zigzags of a noisy track.
LABELS_VERSION = 2

_FEW_CLIPPED = 0.01  # a share of the labels; people do brake hard now and then
_UNDRIVABLE = 12.0  # m/s^2


def label_facts(recording: Recording, labels: Floats, max_acceleration: float) -> dict[str, Any]:
    """The summary's entries for the accelerations `labels` [N] of all the recording's rows."""
    noises = _noises(recording)
    return {
        "noisy_vehicles": len(noises),
        "noise_m": float(np.median(noises)) if noises else 0.0,
        "max_action": float(abs(labels).max()),
        "clipped_share": float(np.mean(abs(labels) > max_acceleration)),
    }


def describe_noise(summary: dict[str, Any]) -> str:
    return (
        f"the positions of {summary['noisy_vehicles']:,} of its {summary['vehicles']:,} vehicles "
        f"have about {summary['noise_m']:.2f} m of noise"
    )


def describe_doubts(summary: dict[str, Any]) -> str | None:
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
