"""From a tally of each of N drives to scores with intervals over the cars."""

from typing import Any, NamedTuple

import jax
import numpy as np

from maqac_envs.traffic.simulation.cars import AnyArray

HORIZON = 10.0  # s after a car's entry, at which its position is compared
_EDGES = np.arange(-3.875, 4, 0.25, dtype=np.float32)  # m/s^2; 0 is mid-bin, the outer are open
BINS = len(_EDGES) + 1
SHARES = ("completed", "collided", "timed_out", "success")
_RESAMPLES = 1000
_TAILS, _Z = (0.025, 0.975), 1.959964  # of a 95% interval


class Tally(NamedTuple):
    """Every field is [N, ...] and can be summed over drives, which is all that scores need."""

    cars: AnyArray  # 1
    completed: AnyArray  # 0 or 1
    collided: AnyArray
    returns: AnyArray
    steps: AnyArray
    distance: AnyArray  # m
    speed: AnyArray  # m/s: the mean over the drive
    speed_error: AnyArray  # its distance from the mean over the recorded drive
    long_enough: AnyArray  # 1 if the recording still has the car at the horizon
    squared_error: AnyArray  # m^2 at the horizon, or else 0
    accelerations: AnyArray  # [N, BINS]
    recorded_accelerations: AnyArray  # [N, BINS]


def bin_of(acceleration: AnyArray) -> AnyArray:
    return (acceleration[..., None] >= _EDGES).sum(axis=-1)


def histogram(accelerations: AnyArray) -> AnyArray:
    """Counts [BINS], on the host."""
    return np.bincount(bin_of(accelerations), minlength=BINS)


def divergence(first: AnyArray, second: AnyArray) -> AnyArray:
    """Jensen and Shannon's, in bits from 0 to 1, between counts [..., BINS]."""
    xp = first.__array_namespace__()
    p, q = (counts / counts.sum(axis=-1, keepdims=True) for counts in (first, second))
    mean = xp.where(p + q > 0, (p + q) / 2, 1)
    return sum((x * xp.log2(xp.where(x > 0, x / mean, 1))).sum(axis=-1) for x in (p, q)) / 2


def scores(total: Tally) -> dict[str, AnyArray]:
    """From sums over drives, with any leading axes."""
    xp, cars = total.cars.__array_namespace__(), total.cars
    measured = xp.where(total.long_enough > 0, total.long_enough, xp.nan)
    return {
        "completed": total.completed / cars,
        "collided": total.collided / cars,
        "timed_out": (cars - total.completed - total.collided) / cars,
        "success": (cars - total.collided) / cars,
        "distance_m": total.distance / cars,
        "rmse_10s_m": xp.sqrt(total.squared_error / measured),
        "speed_m_s": total.speed / cars,
        "speed_error_m_s": total.speed_error / cars,
        "acceleration_jsd": divergence(total.accelerations, total.recorded_accelerations),
    }


def summarize(tally: Tally) -> dict[str, Any]:
    """The scores as plain numbers, and under "intervals" the low and high end of each."""
    tally = jax.tree.map(lambda x: np.asarray(x, np.float64), tally)
    cars, random = len(tally.cars), np.random.default_rng(0)
    found = {name: float(x) for name, x in scores(_weighted(tally, np.ones(cars))).items()}
    draws = (
        np.bincount(random.integers(cars, size=cars), minlength=cars) for _ in range(_RESAMPLES)
    )
    totals = [_weighted(tally, counts) for counts in draws]
    resampled = scores(Tally(*map(np.stack, zip(*totals, strict=True))))
    ends = {
        name: _wilson(x, cars) if name in SHARES else _percentiles(x, resampled[name], cars)
        for name, x in found.items()
    }
    intervals = {name: {"low": low, "high": high} for name, (low, high) in ends.items()}
    return found | {"cars": cars, "intervals": intervals}


def _weighted(tally: Tally, counts: AnyArray) -> Tally:
    return Tally(*(np.asarray(counts @ column) for column in tally))


def _wilson(share: float, cars: int) -> list[float]:
    """Resampling would call a share of 0 or 1 certain."""
    prior = _Z**2 / cars
    radius = (prior * share * (1 - share) + prior**2 / 4) ** 0.5
    low, high = ((share + prior / 2 + side * radius) / (1 + prior) for side in (-1, 1))
    return [min(max(low, 0.0), share), max(min(high, 1.0), share)]


def _percentiles(score: float, resampled: AnyArray, cars: int) -> list[float]:
    if cars < 2 or np.isnan(score):
        return [np.nan, np.nan]
    low, high = np.nanquantile(resampled, _TAILS)
    # Resampling roughens a histogram, and so can lift every divergence above the true one.
    return [min(float(low), score), max(float(high), score)]
