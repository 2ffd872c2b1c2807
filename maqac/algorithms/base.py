"""The protocol of a learner, and the optimiser step that learners share."""

import abc
from typing import Any, ClassVar

import optax
from flax.struct import PyTreeNode
from jax import Array

from maqac import settings
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch


class Algorithm(PyTreeNode, abc.ABC, kw_only=True):
    """A frozen pytree of hyperparameters with three pure methods; all memory is in `state`."""

    gamma: float = settings.real(0.99, settings.UNIT, "discount per step")

    _offline: ClassVar[bool] = False  # it learns from a trainer's `data` alone

    @abc.abstractmethod
    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> Any:
        """A fresh state for an env with this `spec`, one of whose observations is `obs`."""

    @abc.abstractmethod
    def act(self, key: Array, state: Any, obs: Observation, *, explore: bool = False) -> Array:
        """The joint action. Each agent's part depends on its own observation alone."""

    @abc.abstractmethod
    def update(self, key: Array, state: Any, batch: Batch) -> tuple[Any, dict[str, Array]]:
        """Learn from one batch; return the new state and scalar metrics."""

    @property
    def _encoder_width(self) -> int:
        """Above 0 if the networks read images as uint8, which the normaliser must then leave."""
        return 0


class Trainable(PyTreeNode):
    """Parameters with their Adam state. The rate comes with each step, so it can be traced."""

    params: ArrayTree
    optimizer: optax.OptState

    @classmethod
    def create(cls, params: ArrayTree) -> "Trainable":
        return cls(params, optax.scale_by_adam().init(params))

    def descend(self, gradients: ArrayTree, learning_rate: float | Array) -> "Trainable":
        direction, optimizer = optax.scale_by_adam().update(gradients, self.optimizer)
        return Trainable(optax.tree.add_scale(self.params, -learning_rate, direction), optimizer)
