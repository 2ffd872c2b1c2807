"""Take the noise out of a track in time, before and after its route is fitted."""

import numpy as np

from maqac_envs.traffic.recording import Floats

_POSITION_STIFFNESS = 10.0  # at ten frames a second; it passes about 1 Hz
_PROGRESS_STIFFNESS = 100.0  # and this about 0.7 Hz
_TOLERANCE = 0.12  # m that either pass may move a sample, unless the noise is larger
_REFITS = 6
_HARDEST_BRAKING = 12.0  # m/s^2
_BRIEF = 0.3  # s for which a position may be stale with no jump afterwards to prove it
_ZIGZAG = 0.25  # m by which one step differs from the next, before it differs as much the other way
_LABEL_NOISE = 0.2  # m/s^2 that a noisy track's filter lets through
_CUT_OFFS = (1.5, 4.6)  # rad/s: the least that keeps real driving, and that of a clean track
_STIFFEST = 1e9  # beyond which float64 loses the fit


def smooth_positions(position: Floats, dt: float) -> tuple[Floats, float]:
    """Positions [n, 2] with less noise, and the median distance that they moved."""
    stale = stale_rows(position, dt)
    if noise := tracker_noise(position, dt):
        smoothed = _denoise(position, noise, dt, ignored=stale)
    else:
        smoothed = _smooth(position, _POSITION_STIFFNESS, dt, ignored=stale)
    return smoothed, float(np.median(np.linalg.norm(smoothed - position, axis=1)))


def tracker_noise(position: Floats, dt: float) -> float:
    """Metres of noise along an axis if the track zigzags as no vehicle can, and otherwise 0.

    An abrupt stop changes the step once. A wrong position changes it and at once changes it back.
    """
    measured = np.where(stale_rows(position, dt)[:, None], np.nan, position)
    change = np.diff(measured, 2, axis=0)
    abrupt = np.linalg.norm(change, axis=1) > max(_ZIGZAG, _HARDEST_BRAKING * dt**2)
    if not (abrupt[:-1] & abrupt[1:] & ((change[:-1] * change[1:]).sum(axis=1) < 0)).any():
        return 0.0
    # Driving hardly shows in third differences, and white noise has 20 times its variance there.
    return float(np.sqrt(np.nanmean(np.diff(change, axis=0) ** 2) / 20))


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
    """A fit that trusts the samples.

    Their weight rises wherever the fit strays, so an abrupt stop is followed without letting the
    noise through elsewhere.
    """
    if len(values) < 3:
        return values
    stiffness *= np.clip(0.1 / dt, 0.3, 10) ** 6  # the same cut-off in Hz at other frame rates
    weights = np.where(ignored, 1e-4, 1.0)
    for _ in range(_REFITS):
        fit = _whittaker(values, weights, stiffness)
        error = np.linalg.norm(fit - values, axis=1)
        strays = (error > max(_TOLERANCE, 4 * np.median(error))) & ~ignored
        if not strays.any():
            break
        weights[strays] *= 4
    return fit


def _denoise(position: Floats, noise: float, dt: float, *, ignored: np.ndarray) -> Floats:
    """A fit that doubts the samples: it is stiffer for more `noise`, and has Huber's weights.

    With a cut-off of c rad/s, the accelerations keep a variance of noise^2 dt c^5 / 18.
    """
    cut_off = np.clip((18 * _LABEL_NOISE**2 / (noise**2 * dt)) ** 0.2, *_CUT_OFFS)
    stiffness = min((cut_off * dt) ** -6, _STIFFEST)
    line = np.linspace(position[0], position[-1], len(position))  # left out, for precision
    weights = trust = np.where(ignored, 1e-4, 1.0)
    for _ in range(_REFITS):
        fit: Floats = line + _whittaker(position - line, weights, stiffness)
        error = np.linalg.norm(fit - position, axis=1)
        weights = trust / np.clip(error / max(_TOLERANCE, 2 * np.median(error)), 1, 100)
    return fit


def _whittaker(values: Floats, weights: Floats, stiffness: float) -> Floats:
    """The z that minimises sum weights (z - values)^2 + stiffness * sum (third difference)^2.

    A constant acceleration passes unchanged.
    """
    from scipy.linalg import solveh_banded

    count = len(values)
    order = min(3, count - 1)
    stencil = np.diff(np.eye(order + 1), order, axis=0)[0]
    penalty = np.zeros((order + 1, count))  # the lower bands of stiffness * D'D
    for band in range(order + 1):
        for tap in range(order + 1 - band):
            penalty[band, tap : tap + count - order] += stencil[tap] * stencil[tap + band]
    bands = stiffness * penalty
    bands[0] += weights
    fit: Floats = solveh_banded(bands, weights[:, None] * values, lower=True)
    return fit
