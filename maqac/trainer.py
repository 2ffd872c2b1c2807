"""The released import path of `maqac.training.trainer`."""

from maqac.training.trainer import Trainer, TrainState

__all__ = ["TrainState", "Trainer"]
