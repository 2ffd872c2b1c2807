"""Open-loop rollouts of any MuJoCo model, on the C engine or on MJX."""

from maqac_rollout.open_loop.api import Rollout, rollout

__all__ = ["Rollout", "rollout"]
