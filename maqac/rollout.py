"""Collection, replay and evaluation."""

from maqac_rollout import *  # noqa: F403
from maqac_rollout import __all__ as __all__
