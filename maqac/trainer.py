"""The released import path of `maqac.training.trainer`."""

from maqac.training.state import TrainState
from maqac.training.trainer import Trainer

__all__ = ["TrainState", "Trainer"]
