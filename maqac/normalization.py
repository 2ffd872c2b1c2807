"""The released import path of `maqac.training.normalization`."""

from maqac.moments import Moments
from maqac.training.normalization import Normalizer

__all__ = ["Moments", "Normalizer"]
