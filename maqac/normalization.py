"""The released import path of `maqac.training.normalization`."""

from maqac.training.normalization import Moments, Normalizer

__all__ = ["Moments", "Normalizer"]
