"""From the rows of one scene to its tracks: repair what is certain and refuse the rest."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from maqac_envs.traffic.reading.cells import MAX_ROWS
from maqac_envs.traffic.reading.columns import LOST_POINT, MAX_SPEED, MEASURES, Rows
from maqac_envs.traffic.reading.frames import number_frames
from maqac_envs.traffic.recording import Track, wrap_angle

MAX_AT_ONCE = 200
MAX_EXTENT = 10_000.0  # m; single precision still resolves a millimetre
MAX_GAP = 1.0  # seconds of missing rows that are interpolated
_LABELS = ("agent_type", "frame_id", "timestamp_ms")  # in which two rows of one frame may differ
_SIZE_SLACK = 0.2  # the share by which a vehicle's size may vary
_FORWARD_SPEED = 3.0  # m/s; nothing reverses this fast in traffic
_LONGEST_REVERSAL = 2.0  # m


def clean_scene(rows: Rows, repairs: Counter[str]) -> tuple[tuple[Track, ...], float, int]:
    """The tracks, the seconds between frames and the number of rows kept. Adds to `repairs`."""
    # Sorting first makes every sum, and so every bit of the result, independent of row order.
    clock = "timestamp_ms" if "timestamp_ms" in rows.columns else "frame_id"
    labels = [rows[name] for name in _LABELS if name in rows.columns]
    rows = rows.take(np.lexsort((*labels, rows["track_id"])))
    frames, dt = number_frames(rows)
    rows = Rows(rows.path, rows.lines, {**rows.columns, "frame": frames.astype(np.float64)})
    rows = _without_duplicates(rows, repairs)
    if "frame_id" in rows.columns:
        repairs["renumbered_rows"] += int((rows["frame_id"] != rows["frame"]).sum())
    _check_motion(rows, clock, dt)
    starts = np.flatnonzero(np.diff(rows["track_id"], prepend=-1))
    ends = np.append(starts[1:], len(rows))
    _check_size(rows, starts, ends)
    tracks = (_track(rows.take(slice(*run)), dt, repairs) for run in zip(starts, ends, strict=True))
    return tuple(tracks), dt, len(rows)


def _without_duplicates(rows: Rows, repairs: Counter[str]) -> Rows:
    """Keep one row for each vehicle and frame, provided that all its rows measure the same."""
    again = (np.diff(rows["track_id"]) == 0) & (np.diff(rows["frame"]) == 0)
    disputed = again & _changes(rows, MEASURES)
    for row in np.flatnonzero(disputed.any(axis=0))[:1]:
        name = MEASURES[disputed[:, row].argmax()]
        places = len(np.unique(np.cumsum(~again)[disputed.any(axis=0)]))
        raise rows.refusal(
            row + 1,
            name,
            f"vehicle {rows['track_id'][row]:.0f} has {rows[name][row + 1]:.15g} here and "
            f"{rows[name][row]:.15g} on line {rows.lines[row]}, at the same time; delete one"
            + (f" (rows conflict like this in {places:,} places)" if places > 1 else ""),
        )
    relabelled = _changes(rows, _LABELS).any(axis=0)
    repairs["duplicate_rows"] += int((again & ~relabelled).sum())
    repairs["conflicting_rows"] += int((again & relabelled).sum())
    return rows.take(np.append(True, ~again))


def _changes(rows: Rows, names: tuple[str, ...]) -> NDArray[np.bool_]:
    """[columns, n - 1]: whether the next row has another value. Unreadable cells are all alike."""
    values = np.nan_to_num([rows[name] for name in names if name in rows.columns], nan=-np.inf)
    changed: NDArray[np.bool_] = values[:, 1:] != values[:, :-1]
    return changed


def _check_motion(rows: Rows, clock: str, dt: float) -> None:
    """A long gap or a jump may be one vehicle that was lost, or two that share an id."""
    same, steps = np.diff(rows["track_id"]) == 0, np.diff(rows["frame"])
    for row in np.flatnonzero(same & (steps - 1 > round(MAX_GAP / dt)))[:1]:
        raise rows.refusal(
            row + 1,
            clock,
            f"vehicle {rows['track_id'][row]:.0f} is missing for {(steps[row] - 1) * dt:.1f} s "
            f"after line {rows.lines[row]}, and only {MAX_GAP:g} s is interpolated; "
            "add the rows, or give the later part its own track_id",
        )
    for name in ("x", "y"):
        moves = abs(np.diff(rows[name]))
        for row in np.flatnonzero(same & (moves > MAX_SPEED * dt * steps))[:1]:
            is_whole = (rows[name][row : row + 2] % 1 == 0).any()
            raise rows.refusal(
                row + 1,
                name,
                f"vehicle {rows['track_id'][row]:.0f} jumps {moves[row]:,.1f} m from line "
                f"{rows.lines[row]}, faster than {MAX_SPEED:g} m/s; "
                + (f"correct it, or {LOST_POINT}" if is_whole else "correct the position"),
            )


def _check_size(rows: Rows, starts: NDArray[np.intp], ends: NDArray[np.intp]) -> None:
    for name in ("x", "y"):
        if (extent := np.ptp(rows[name])) > MAX_EXTENT:
            raise rows.refusal(
                abs(rows[name] - np.median(rows[name])).argmax(),
                name,
                f"the scene spans {extent:,.0f} m, over the limit of {MAX_EXTENT:,.0f} m; "
                "give positions in metres, or split the file",
            )
    first, last = rows["frame"][starts], rows["frame"][ends - 1]
    present = np.sort(first).searchsorted(first, "right") - np.sort(last).searchsorted(first)
    if present.max() > MAX_AT_ONCE:
        raise rows.refusal(
            starts[present.argmax()],
            "track_id",
            f"{present.max():,} vehicles are present at once, over the limit of {MAX_AT_ONCE}; "
            "split the file, or tell its scenes apart with a case_id column",
        )
    if (last - first + 1).sum() > MAX_ROWS:
        raise ValueError(
            f"{rows.path} is over the limit of {MAX_ROWS:,} rows once its gaps are filled; split it"
        )


def _track(rows: Rows, dt: float, repairs: Counter[str]) -> Track:
    length, width = _size(rows, "length"), _size(rows, "width")
    repairs["resized_rows"] += int(((rows["length"] != length) | (rows["width"] != width)).sum())
    flipped = _flipped(rows, dt)
    repairs["flipped_headings"] += int(flipped.sum())
    heading = np.where(flipped, wrap_angle(rows["psi_rad"] + np.pi), rows["psi_rad"])
    motion = [rows[name] for name in ("x", "y", "vx", "vy")]

    known = rows["frame"]
    if missing := int(known[-1] - known[0]) + 1 - len(rows):
        repairs["interpolated_rows"] += missing
        frames = np.arange(known[0], known[-1] + 1)
        motion = [np.interp(frames, known, values) for values in motion]
        filled = wrap_angle(np.interp(frames, known, np.unwrap(heading)))
        filled[frames.searchsorted(known)] = heading
        heading = filled
    position, velocity = np.stack(motion[:2], axis=1), np.stack(motion[2:], axis=1)
    identity = int(rows["track_id"][0])
    return Track(identity, int(known[0]), position, velocity, heading, length, width)


def _size(rows: Rows, name: str) -> float:
    size = float(np.sort(rows[name])[len(rows) // 2])
    for row in np.flatnonzero(abs(rows[name] - size) > _SIZE_SLACK * size)[:1]:
        raise rows.refusal(
            row,
            name,
            f"vehicle {rows['track_id'][row]:.0f} has {rows[name][row]:g} here and {size:g} "
            "elsewhere; correct it, or give another vehicle its own track_id",
        )
    return size


def _flipped(rows: Rows, dt: float) -> NDArray[np.bool_]:
    """The rows [n] whose heading points at the vehicle's tail.

    A slow vehicle may really be reversing. So only fast rows are judged by their velocity, and
    slow ones by counting the half-turns that the heading has jumped since a fast one.
    """
    heading = rows["psi_rad"]
    forward = rows["vx"] * np.cos(heading) + rows["vy"] * np.sin(heading)
    turned = np.cumsum(np.cos(np.diff(heading, prepend=heading[0])) < 0) % 2 == 1
    fast = np.flatnonzero(abs(forward) > _FORWARD_SPEED)
    if len(fast):
        judge = fast[np.maximum(fast.searchsorted(np.arange(len(rows)), "right") - 1, 0)]
        backwards = turned[judge] != (forward[judge] < 0)
    else:
        travel = dt * np.where(turned, -forward, forward).sum()
        backwards = travel < 0 if abs(travel) > _LONGEST_REVERSAL else turned.mean() > 0.5
    flipped: NDArray[np.bool_] = turned != backwards
    return flipped
