"""Let any policy act: a plain function, or one that has views of its history or a memory."""

from typing import Any

from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Observation, TimeStep
from maqac_envs.types import ArrayTree
from maqac_rollout.history import History
from maqac_rollout.types import PolicyFn
from maqac_rollout.views import Views


def views_of(policy: PolicyFn) -> Views | None:
    """A policy that has `views` takes a `History` in place of an observation."""
    return getattr(policy, "views", None)


def memory_of(policy: Any, num_agents: int) -> ArrayTree:
    """What `policy` remembers when an episode starts; None if it has no memory."""
    return policy.initial_memory(num_agents) if hasattr(policy, "initial_memory") else None


def act(
    policy: Any, key: Array, obs: Observation, history: History | None, memory: ArrayTree
) -> tuple[ArrayTree, Array, ArrayTree]:
    """The new memory, the action, and the extras of a policy that `has_extras` to record."""
    seen = obs if views_of(policy) is None else history
    if memory_of(policy, obs.active.shape[-1]) is None and not hasattr(policy, "has_extras"):
        return memory, policy(key, seen), None
    outcome: tuple[ArrayTree, Array, ArrayTree] = policy.step(key, memory, seen)
    return outcome


class Player(PyTreeNode):
    """What a policy keeps through one episode of one env."""

    history: History | None = None
    memory: ArrayTree = None

    @classmethod
    def start(cls, policy: Any, obs: Observation) -> "Player":
        views, memory = views_of(policy), memory_of(policy, obs.active.shape[-1])
        return cls(None if views is None else History.start(views, obs), memory)

    def act(self, policy: PolicyFn, key: Array, obs: Observation) -> tuple["Player", Array]:
        memory, action, _ = act(policy, key, obs, self.history, self.memory)
        return self.replace(memory=memory), action

    def see(self, action: Array, timestep: TimeStep) -> "Player":
        """`action` was taken and gave `timestep`."""
        return self.replace(history=self.history and self.history.push(action, timestep))
