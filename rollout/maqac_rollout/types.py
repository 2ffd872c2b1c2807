"""The records that collection, replay and learners exchange."""

from collections.abc import Callable
from typing import TypeAlias

from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Observation, TimeStep
from maqac_envs.types import ArrayTree

PolicyFn: TypeAlias = Callable[[Array, Observation], Array]
"""A pure function from a key and one env's observation to its joint action."""


class Row(PyTreeNode):
    """A timestep and the action chosen from it, whose reward is in the next row.

    The action has no effect on a `last` row, nor for an agent that is inactive or `cut`.
    """

    timestep: TimeStep
    action: Array  # int32 [A] or float32 [A, D]
    extras: ArrayTree = None  # what the policy recorded, such as the action's log probability
    memory: ArrayTree = None  # the policy's, before it saw this timestep


class Batch(PyTreeNode):
    """B transitions of up to n steps. The target is reward + discount * V(next_obs)."""

    obs: Observation  # [B, ...]; only agents with `obs.active` belong in a loss
    action: Array  # [B, A] or [B, A, D]
    reward: Array  # [B, A]: discounted sum over the k <= n steps of the window
    discount: Array  # [B, A]: gamma ** k, or 0 for an agent that terminated in the window
    next_obs: Observation  # [B, ...]: k steps later
