"""The released import path of `maqac.training.policy`."""

from maqac.training.policy import Policy

__all__ = ["Policy"]
