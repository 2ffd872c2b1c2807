"""A trained policy as a pure function."""

import dataclasses

import flax.struct
import jax
from jax import Array

from maqac.algorithms import Algorithm
from maqac.training.normalization import Normalizer
from maqac_envs import Observation, TimeStep
from maqac_envs.types import ArrayTree
from maqac_rollout.history import History
from maqac_rollout.views import Views


class Policy(flax.struct.PyTreeNode):
    """`policy(key, obs)` gives the joint action for a raw observation.

    It is a pytree, so it can be an argument of a jitted function and be vmapped over seeds. It is
    deterministic; `policy.replace(explore=True)` acts as in training.

    A policy with `views` takes its history in place of `obs`. `rollout.collect`, `evaluate` and
    `Collector` keep that history; to keep it by hand, for any policy, use `reset` and `push`.
    """

    algorithm: Algorithm
    learner: ArrayTree  # the algorithm's state
    normalizer: Normalizer
    explore: bool = flax.struct.field(pytree_node=False, default=False)
    _: dataclasses.KW_ONLY
    views: Views | None = flax.struct.field(pytree_node=False, default=None)

    @jax.jit
    def __call__(self, key: Array, obs: Observation | History) -> Array:
        if isinstance(obs, History) or self.views is not None:
            obs = self._own(obs).observation()
        obs = self.normalizer.observation(obs)
        return self.algorithm.act(key, self.learner, obs, explore=self.explore)

    @jax.jit
    def reset(self, obs: Observation) -> History:
        """The history of an episode whose first observation is `obs`."""
        return History.start(self.views, obs)

    @jax.jit
    def push(self, history: History, action: Array, timestep: TimeStep) -> History:
        """`history`, one step later: `action` was taken and gave `timestep`."""
        return self._own(history).push(action, timestep)

    def _own(self, history: Observation | History) -> History:
        if not isinstance(history, History):
            raise ValueError(
                "this policy needs its history: start it with policy.reset(obs) and extend it "
                "with policy.push, or give the policy itself to rollout.collect or evaluate"
            )
        if history.views != self.views:
            raise ValueError("this history was kept for other views than the policy's own")
        return history
