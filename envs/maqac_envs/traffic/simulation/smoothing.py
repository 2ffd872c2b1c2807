"""Take the noise out of a track in time, before and after its route is fitted."""

import numpy as np

from maqac_envs.traffic.recording import Floats

_POSITION_STIFFNESS = 10.0  # at ten frames a second; it passes about 1 Hz
_PROGRESS_STIFFNESS = 100.0  # and this about 0.7 Hz
_TOLERANCE = 0.12  # m that either pass may move a sample, unless the noise is larger
_REFITS = 6
_HARDEST_BRAKING = 12.0  # m/s^2
_BRIEF = 0.3  # s for which a position may be stale with no jump afterwards to prove it


def smooth_positions(position: Floats, dt: float) -> tuple[Floats, float]:
    """Positions [n, 2] with less noise, and the median distance that they moved."""
    smoothed = _smooth(position, _POSITION_STIFFNESS, dt, ignored=stale_rows(position, dt))
    return smoothed, float(np.median(np.linalg.norm(smoothed - position, axis=1)))


def smooth_motion(progress: Floats, dt: float) -> tuple[Floats, Floats]:
    """A progress [n] that never falls and its speed [n], for n >= 2 samples along a route."""
    fit = _smooth(progress[:, None], _PROGRESS_STIFFNESS, dt, ignored=np.zeros(len(progress), bool))
    smoothed = np.maximum.accumulate(fit[:, 0])
    speed = np.gradient(smoothed, dt, edge_order=2 if len(progress) > 3 else 1)
    return smoothed, np.maximum(speed, 0)


def stale_rows(position: Floats, dt: float) -> np.ndarray:
    """bool [n]: the repeated positions that are lost measurements, since no car stops so fast."""
    fresh = np.flatnonzero(np.append(True, np.diff(position, axis=0).any(axis=1)))
    held = np.diff(fresh, append=len(position))  # frames that show each fresh position
    pace = np.linalg.norm(np.diff(position[fresh], axis=0), axis=1) / held[:-1]
    brisk = pace > _HARDEST_BRAKING * dt**2
    caught_up = np.append(brisk, False)
    cut_off = np.append(False, brisk) & (held - 1 <= round(_BRIEF / dt))
    stale = np.repeat(caught_up | cut_off, held)
    stale[fresh] = False
    return stale


def _smooth(values: Floats, stiffness: float, dt: float, *, ignored: np.ndarray) -> Floats:
    """Whittaker's smoother: minimise sum w (z - values)^2 + stiffness * sum (third difference)^2.

    A constant acceleration passes unchanged. The weight w rises wherever the fit strays, so an
    abrupt stop is followed without letting the noise through elsewhere.
    """
    from scipy.linalg import solveh_banded

    count = len(values)
    if count < 3:
        return values
    stiffness *= np.clip(0.1 / dt, 0.3, 10) ** 6  # the same cut-off in Hz at other frame rates
    order = min(3, count - 1)
    stencil = np.diff(np.eye(order + 1), order, axis=0)[0]
    penalty = np.zeros((order + 1, count))  # the lower bands of stiffness * D'D
    for band in range(order + 1):
        for tap in range(order + 1 - band):
            penalty[band, tap : tap + count - order] += stencil[tap] * stencil[tap + band]
    weights = np.where(ignored, 1e-4, 1.0)
    for _ in range(_REFITS):
        bands = stiffness * penalty
        bands[0] += weights
        fit: Floats = solveh_banded(bands, weights[:, None] * values, lower=True)
        error = np.linalg.norm(fit - values, axis=1)
        strays = (error > max(_TOLERANCE, 4 * np.median(error))) & ~ignored
        if not strays.any():
            break
        weights[strays] *= 4
    return fit
