"""What every learner must do, as checks that you can run on your own."""

from maqac.conformance.checks import CHECKS, check

__all__ = ["CHECKS", "check"]
