"""Learners, by the name that `--algo` takes."""

from maqac.algorithms.base import Algorithm
from maqac.algorithms.masac import MASAC

__all__ = ["ALGORITHMS", "MASAC", "Algorithm"]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "masac": MASAC,
}
