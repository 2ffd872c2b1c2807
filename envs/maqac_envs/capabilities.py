"""What an env may bring beyond the contract: scores of its own, a picture, and large tables.

An env, or a wrapper, inherits from these classes, and `find` looks for them beneath any wrappers.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from maqac_envs.tasks import layers
from maqac_envs.types import ArrayTree, Env, Observation, TimeStep

Capability = TypeVar("Capability")


class Actor(NamedTuple):
    """Any policy as three pure functions, over what it keeps during one episode of one env."""

    start: Callable[[Observation], ArrayTree]  # what it keeps, from the first observation
    act: Callable[[ArrayTree, Array, Observation], tuple[ArrayTree, Array]]  # kept, key, obs
    see: Callable[[ArrayTree, Array, TimeStep], ArrayTree]  # kept, the action, what came of it
    agents: int | None = None  # the fewest among which it can act, if not just the env's


class Report(NamedTuple):
    """What `maqac eval` prints."""

    scores: dict[str, Any]  # with --json
    text: str  # without


class HeldOutTest(NamedTuple):
    sources: Any  # the data, as `config.json` can hold it
    metrics: Callable[[Array, Actor], dict[str, Array]]  # pure, from a key; scalars


class Scorable(Env):
    """An env with scores of its own. In each method, `env` is this one with all its wrappers."""

    eval_episodes: int | None = None  # of an evaluation, in place of the usual number

    def score_episodes(
        self, key: Array, env: Env, actor: Actor, *, episodes: int, baselines: bool
    ) -> Report | None:
        """What `maqac eval` adds to the returns. Without `baselines`, only `actor` plays."""
        return None

    def score_each_case(
        self, key: Array, env: Env, actor: Actor, *, baselines: bool
    ) -> tuple[Report, Array, Array]:
        """For `maqac eval --each-car`: the report, and each case's return and length, [N]."""
        raise ValueError(f"{type(self).__name__} has no cases to play one by one")

    def held_out_test(self, env: Env, data: Any, trained_on: Sequence[Any] | None) -> HeldOutTest:
        """What `held_out=data` adds to every evaluation of a run.

        Refuse `data` that the env trains on, or that is among `trained_on`: the run's datasets, as
        paths, and the options of the env of a run that it builds on. That is None on resuming.
        """
        raise ValueError(f"{type(self).__name__} takes no held_out data")


class Drawable(Env):
    """An env that `maqac render` can film."""

    @property
    @abc.abstractmethod
    def step_seconds(self) -> float:
        """How long one step is shown. A subclass may set this as a class attribute."""

    @abc.abstractmethod
    def painter(self, states: ArrayTree, size: int) -> Callable[[int], NDArray[np.uint8]]:
        """From this env's states [T, ...] on the host to the picture [size, size, 3] of each."""

    def own_state(self, state: ArrayTree) -> ArrayTree:
        """This env's part of the state of the wrappers around it."""
        own: Any = jax.tree.structure(jax.eval_shape(self.reset, jax.random.key(0))[0])

        def is_own(part: ArrayTree) -> bool:
            return bool(own == jax.tree.structure(part))

        return next(filter(is_own, jax.tree.leaves(state, is_leaf=is_own)))


class HasTables(Env):
    """An env whose large arrays a run hands to its programs, in place of compiling them in."""

    @property
    @abc.abstractmethod
    def tables(self) -> ArrayTree: ...

    @abc.abstractmethod
    def with_tables(self, tables: ArrayTree) -> Env:
        """A copy that reads these tables, which may be traced."""


def find(env: Env, capability: Callable[..., Capability]) -> Capability | None:
    """The outermost layer of `env` that is an instance of the class `capability`."""
    assert isinstance(capability, type)  # typed as a callable, so that it may be abstract
    found: Any = next((layer for layer in layers(env) if isinstance(layer, capability)), None)
    return found  # type: ignore[no-any-return]
