"""The arrays that training carries from one iteration to the next."""

import flax.struct
from jax import Array

from maqac.training.metrics import Metrics
from maqac.training.normalization import Normalizer
from maqac_envs.types import ArrayTree
from maqac_rollout import Replay
from maqac_rollout.collection import CollectorState


class TrainState(flax.struct.PyTreeNode):
    """Everything that training remembers."""

    key: Array
    collector: CollectorState
    replay: Replay
    normalizer: Normalizer
    learner: ArrayTree  # the algorithm's state
    ended: Metrics  # totals over the episodes that have ended since `run` last reported
    data: Replay | None = None  # for a learner that reads a dataset beside its own rows


Drawn = tuple[Array, ArrayTree]  # [U, ...]: the keys and batches of one iteration's updates
