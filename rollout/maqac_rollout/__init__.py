"""Rollouts, views, replay and datasets. Users import these names from `maqac.rollout`."""

from maqac_rollout.collection import Collector, collect
from maqac_rollout.connector import ViewConnector
from maqac_rollout.datasets import load_dataset, save_dataset
from maqac_rollout.evaluation import Evaluation, evaluate
from maqac_rollout.open_loop import Rollout, rollout
from maqac_rollout.outside.arrays import from_arrays
from maqac_rollout.outside.minari_datasets import from_minari
from maqac_rollout.replay import Replay
from maqac_rollout.sequences import SequenceBatch
from maqac_rollout.traffic.each_car import evaluate_each_car
from maqac_rollout.traffic.expert import generate_expert_data
from maqac_rollout.traffic.loaders import load_expert_data, load_expert_data_raw
from maqac_rollout.traffic.scores import evaluate_driving
from maqac_rollout.types import Batch, Row
from maqac_rollout.views import View

__all__ = [
    "Batch",
    "Collector",
    "Evaluation",
    "Replay",
    "Rollout",
    "Row",
    "SequenceBatch",
    "View",
    "ViewConnector",
    "collect",
    "evaluate",
    "evaluate_driving",
    "evaluate_each_car",
    "from_arrays",
    "from_minari",
    "generate_expert_data",
    "load_dataset",
    "load_expert_data",
    "load_expert_data_raw",
    "rollout",
    "save_dataset",
]
