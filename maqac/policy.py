"""A trained policy as a pure function."""

import flax.struct
import jax
from jax import Array

from maqac.algorithms import Algorithm
from maqac.normalization import Normalizer
from maqac_envs import Observation
from maqac_envs.types import ArrayTree


class Policy(flax.struct.PyTreeNode):
    """`policy(key, obs)` gives the joint action for a raw observation.

    It is a pytree, so it can be an argument of a jitted function and be vmapped over seeds. It is
    deterministic; `policy.replace(explore=True)` acts as in training.
    """

    algorithm: Algorithm
    learner: ArrayTree  # the algorithm's state
    normalizer: Normalizer
    explore: bool = flax.struct.field(pytree_node=False, default=False)

    @jax.jit
    def __call__(self, key: Array, obs: Observation) -> Array:
        obs = self.normalizer.observation(obs)
        return self.algorithm.act(key, self.learner, obs, explore=self.explore)
