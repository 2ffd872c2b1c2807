"""Moved to `scores.py`."""

from maqac_rollout.traffic.scores import evaluate_each_car as evaluate_each_car
