"""The protocol of a learner, and the optimiser step that learners share."""

import abc
from typing import Any

import optax
from flax.struct import PyTreeNode
from jax import Array

from maqac import settings
from maqac.experience import Experience, Transitions
from maqac.learners import plain_fields
from maqac.learners.subclassing import Node, hook
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree

Metrics = dict[str, Array]


class Algorithm(Node, abc.ABC, kw_only=True):
    """A frozen pytree of hyperparameters with pure methods; all that it learns is in `state`.

    `init`, `act` and `update` are enough for a learner of single transitions.
    """

    gamma: float = settings.real(0.99, settings.UNIT, "the discount factor for each step")

    def __init_subclass__(cls, **options: Any) -> None:
        plain_fields.declare(cls)
        super().__init_subclass__(**options)

    @abc.abstractmethod
    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> Any:
        """A fresh state for an env with this `spec`, one of whose observations is `obs`."""

    @abc.abstractmethod
    def act(self, key: Array, state: Any, obs: Observation, *, explore: bool = False) -> Array:
        """The joint action. Each agent's part depends on its own observation alone."""

    @abc.abstractmethod
    def update(self, key: Array, state: Any, batch: Any) -> tuple[Any, Metrics]:
        """Learn from one batch of the `experience`; return the new state and scalar metrics."""

    def experience(self) -> Experience:
        """What `update` gets. By default that is a `rollout.Batch` from the replay."""
        return Transitions()

    def initial_memory(self, state: Any) -> ArrayTree:
        """What `step` remembers at the start of an episode of one env; None for nothing."""
        return None

    def step(
        self, key: Array, state: Any, memory: ArrayTree, obs: Observation, *, explore: bool = False
    ) -> tuple[ArrayTree, Array, ArrayTree]:
        """The memory after `obs`, the joint action, and the `extras` to store in its row."""
        return memory, self.act(key, state, obs, explore=explore), None

    @property
    def reads_images(self) -> bool:
        """Whether the networks take images as uint8, which the normaliser then leaves alone."""
        return False

    @property
    def reads_entities(self) -> bool:
        """Whether the networks treat the slots of `spec.entities` alike, as the normaliser must."""
        return False


def experience_of(algorithm: Algorithm) -> Experience:
    experience: Experience = hook(algorithm, "experience")()
    return experience


def adam(rate: float | Array) -> optax.GradientTransformation:
    """`optax.adam(rate)`, whose state is Adam's moments alone."""
    moments = optax.scale_by_adam()

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        direction, state = moments.update(gradients, state)
        return optax.tree.scale(-rate, direction), state

    return optax.GradientTransformation(moments.init, update)


class Trainable(PyTreeNode):
    """Parameters with their optimiser's state.

    The optimiser itself comes with each step, so its rate can be traced and swept.
    """

    params: ArrayTree
    optimizer: optax.OptState

    @classmethod
    def create(
        cls, params: ArrayTree, optimizer: optax.GradientTransformation | None = None
    ) -> "Trainable":
        """By default for Adam, as `descend` needs it."""
        return cls(params, (optimizer or adam(0.0)).init(params))

    def step(self, gradients: ArrayTree, optimizer: optax.GradientTransformation) -> "Trainable":
        """One step of an `optimizer` like the one that `create` was given."""
        updates, state = optimizer.update(gradients, self.optimizer, self.params)
        return Trainable(optax.apply_updates(self.params, updates), state)

    def descend(self, gradients: ArrayTree, learning_rate: float | Array) -> "Trainable":
        """One step of Adam."""
        return self.step(gradients, adam(learning_rate))
