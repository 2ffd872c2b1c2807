"""Whole frames and their spacing, from a scene's `timestamp_ms` and `frame_id`."""

import numpy as np
from numpy.typing import NDArray

from maqac_envs.traffic.reading.columns import MAX_ID, Rows
from maqac_envs.traffic.recording import Floats

MAX_FRAMES = 200_000
_USUAL_STEP = 100.0  # ms
_STEPS = (10.0, 1000.0)  # ms
_SLACK = 0.25  # how far a timestamp may lie from its frame, in steps
_FIX = "correct it, or delete the column to go by frame_id"


def number_frames(rows: Rows) -> tuple[NDArray[np.int64], float]:
    """Each row's frame [n], and the seconds between frames.

    Timestamps decide. `frame_id` gives the numbers wherever it keeps time with them.
    """
    if "timestamp_ms" not in rows.columns:
        _check_span(rows, "frame_id", rows["frame_id"])
        return rows["frame_id"].astype(np.int64), _USUAL_STEP / 1000
    start = rows["timestamp_ms"].min()
    time = rows["timestamp_ms"] - start
    step = _rough_step(rows, time)
    _check_span(rows, "timestamp_ms", time / step)
    stated = rows.columns.get("frame_id", np.full(len(rows), np.nan))
    stated = np.where((stated >= 0) & (stated <= MAX_ID // 2), stated, np.nan)

    frames = stated
    if not _keeps_time(stated, time, step):
        frames = _count_steps(time, step)
        frames += _first_frame(stated - frames, start / _fit(frames, time, step)[0])
    step, error = _fit(frames, time, step)
    if error.max() > _SLACK * step:
        row = error.argmax()
        problem = f"{rows['timestamp_ms'][row]:.15g} lies between frames {step:.4g} ms apart"
        raise rows.refusal(row, "timestamp_ms", f"{problem}; {_FIX}")
    # The roundest step that the timestamps allow, so that 100 ms gives exactly 0.1 s.
    for digits in range(3, 8):
        dt = round(step / 1000, digits)
        if abs(1000 * dt - step) * np.ptp(frames) <= error.max() + 1e-6:
            break
    return frames.astype(np.int64), dt


def _rough_step(rows: Rows, time: Floats) -> float:
    """The usual time between a vehicle's rows."""
    order = np.lexsort((time, rows["track_id"]))
    steps = np.diff(time[order])
    within = (np.diff(rows["track_id"][order]) == 0) & (steps > 0)
    if not within.any():
        return _USUAL_STEP
    usual = np.quantile(steps[within], 0.25, method="lower")  # gaps only ever lengthen a step
    if not _STEPS[0] <= usual <= _STEPS[1]:
        row = order[1:][within & (steps == usual)][0]
        problem = f"rows are {usual:.6g} ms apart, outside {_STEPS[0]:g} to {_STEPS[1]:g} ms"
        advice = "check its unit and any thousands marks, or delete the column to go by frame_id"
        raise rows.refusal(row, "timestamp_ms", f"{problem}; {advice}")
    return float(steps[within & (abs(steps / usual - 1) < 0.45)].mean())


def _check_span(rows: Rows, column: str, frames: Floats) -> None:
    if np.ptp(frames) >= MAX_FRAMES:
        raise rows.refusal(
            abs(frames - np.quantile(frames, 0.5, method="lower")).argmax(),
            column,
            f"the scene spans {np.ptp(frames) + 1:,.0f} frames, over the limit of {MAX_FRAMES:,}; "
            "correct the time or split the file",
        )


def _fit(frames: Floats, time: Floats, step: float) -> tuple[float, Floats]:
    """The least-squares step, and how far each row [n] is from that steady clock."""
    centred = frames - frames.mean()
    if centred.any():
        step = float((centred * time).sum() / (centred * centred).sum())
    offset = time - step * centred
    return step, abs(offset - np.median(offset))


def _keeps_time(stated: Floats, time: Floats, step: float) -> bool:
    if not (stated == np.rint(stated)).all():
        return False
    fitted, error = _fit(stated, time, step)
    return bool(abs(fitted / step - 1) < 0.05 and error.max() <= _SLACK * step)


def _count_steps(time: Floats, step: float) -> Floats:
    """Round each interval alone, because an error in `step` would add up over the scene."""
    times, index = np.unique(time, return_inverse=True)
    intervals = np.diff(times, prepend=0) / step
    counted: Floats = np.rint(intervals).cumsum()[index]
    # A row halfway between two frames would move all later ones, and the blame with them.
    halfway = (abs(intervals - np.rint(intervals)) > 0.45) & (intervals < 2)
    return np.rint(time / step) if halfway.any() else counted


def _first_frame(claims: Floats, by_clock: float) -> float:
    """What nearly all of `frame_id` agrees on, or else the clock's count, or else 1."""
    values, counts = np.unique(claims, return_counts=True, equal_nan=False)
    agreed = values[counts >= 0.9 * len(claims)]
    candidates = np.rint([*agreed, by_clock, 1])
    return float(candidates[(candidates >= 0) & (candidates <= MAX_ID // 2)][0])
