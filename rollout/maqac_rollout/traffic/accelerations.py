"""Compare two sets of accelerations by their histograms. For NumPy and JAX arrays alike."""

import numpy as np

from maqac_envs.traffic.simulation.boxes import AnyArray

_EDGES = np.arange(-3.875, 4, 0.25, dtype=np.float32)  # m/s^2; 0 is mid-bin, the outer are open
BINS = len(_EDGES) + 1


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
