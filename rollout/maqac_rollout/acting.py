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


def memory_of(policy: Any) -> ArrayTree:
    """What `policy` remembers when an episode starts; None if it has no memory."""
    return policy.initial_memory() if hasattr(policy, "initial_memory") else None


def act(
    policy: Any, key: Array, obs: Observation, history: History | None, memory: ArrayTree
) -> tuple[ArrayTree, Array, ArrayTree]:
    """The new memory, the action, and what else the policy wants recorded."""
    seen = obs if views_of(policy) is None else history
    if not hasattr(policy, "initial_memory"):
        return memory, policy(key, seen), None
    outcome: tuple[ArrayTree, Array, ArrayTree] = policy.step(key, memory, seen)
    return outcome


class Player(PyTreeNode):
    """What a policy keeps through one episode of one env."""

    history: History | None = None
    memory: ArrayTree = None

    @classmethod
    def start(cls, policy: Any, obs: Observation) -> "Player":
        views = views_of(policy)
        return cls(None if views is None else History.start(views, obs), memory_of(policy))

    def act(self, policy: PolicyFn, key: Array, obs: Observation) -> tuple["Player", Array]:
        memory, action, _ = act(policy, key, obs, self.history, self.memory)
        return self.replace(memory=memory), action

    def see(self, action: Array, timestep: TimeStep) -> "Player":
        """`action` was taken and gave `timestep`."""
        return self.replace(history=self.history and self.history.push(action, timestep))
