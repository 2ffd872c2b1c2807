"""The protocol of a learner."""

import abc
from typing import Any

from jax import Array

from maqac import settings
from maqac.experience import Experience, Transitions
from maqac.learners import plain_fields
from maqac.learners.subclassing import Node
from maqac_envs import Env, EnvSpec, Observation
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

    def require_env(self, env: Env) -> None:
        """Raise ValueError if the method does not suit `env` in a way that its spec hides."""

    @property
    def reads_images(self) -> bool:
        """Whether the networks take images as uint8, which the normaliser then leaves alone."""
        return False

    @property
    def reads_entities(self) -> bool:
        """Whether the networks treat the slots of `spec.entities` alike, as the normaliser must."""
        return False
