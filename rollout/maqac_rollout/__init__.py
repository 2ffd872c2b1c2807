"""Collection, replay and evaluation. Users import these names from `maqac.rollout`."""

from maqac_rollout.collection import Collector, collect
from maqac_rollout.evaluation import Evaluation, evaluate
from maqac_rollout.replay import Replay
from maqac_rollout.types import Batch, Row

__all__ = ["Batch", "Collector", "Evaluation", "Replay", "Row", "collect", "evaluate"]
