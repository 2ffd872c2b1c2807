"""Start training from random actions, from the statistics of recorded rows, or from an actor."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from maqac.learners.actor_learner import ActorLearner
from maqac.learners.base import Algorithm
from maqac.learners.bc import BC
from maqac.learners.model_checks import require_like
from maqac.learners.updates import Trainable
from maqac.training.normalization import Normalizer
from maqac.training.outliers import Screened
from maqac.training.policy import Policy
from maqac_envs import EnvSpec, TimeStep, random_action
from maqac_envs.types import ArrayTree
from maqac_rollout import Replay
from maqac_rollout.views import Views

_SAMPLES = 4096  # of the data, for its statistics
_ADOPTED_STEPS = 1e7  # that an initial actor's input scales count as, at least
_ADDED_LOG_SIGMA = math.log(0.1)  # for an actor that had no spread of its own


@dataclasses.dataclass(frozen=True)
class Exploring:
    """`policy` as it acts in training: `at_random` if that holds, so one program can do both."""

    at_random: Array | None
    spec: EnvSpec
    policy: Policy

    has_extras = True

    @property
    def views(self) -> Views | None:
        return self.policy.views

    def initial_memory(self, num_agents: int) -> ArrayTree:
        return self.policy.initial_memory()

    def step(self, key: Array, memory: ArrayTree, seen: Any) -> tuple[ArrayTree, Array, ArrayTree]:
        memory, action, extras = self.policy.step(key, memory, seen)
        if self.at_random is None:
            return memory, action, extras
        random = random_action(key, self.spec, seen if self.views is None else seen.newest())
        return memory, jnp.where(self.at_random, random, action), extras


def require_source(source: Any, views: Views | None) -> None:
    """Raise ValueError if `source` cannot hand its actor to a learner that has `views`."""
    if not isinstance(source, Policy):
        raise ValueError("initial_policy must be a Policy, such as maqac.load(folder) gives")
    if source.views != views:
        raise ValueError("the initial policy has another history or other views; use its own")


def fitted(key: Array, normalizer: Normalizer, replay: Replay, views: Views | None) -> Normalizer:
    """`normalizer` after it has seen a sample of `replay`."""
    batch = replay.sample(key, batch_size=_SAMPLES, gamma=1.0, views=views)
    ended, ones = batch.obs.active & (batch.discount == 0), jnp.ones(_SAMPLES, jnp.int32)
    return normalizer.update(TimeStep(batch.obs, batch.reward, ended, ones == 0, ones, {}))


def adopted(
    source: Policy, algorithm: Algorithm, learner: Any, normalizer: Normalizer
) -> tuple[Any, Normalizer]:
    """`learner` with the actor of `source`, and `normalizer` with the scales that it knows."""
    if not all(isinstance(getattr(x, "actor", None), Trainable) for x in (source.learner, learner)):
        raise ValueError("only maqac's own learners can hand an actor to one another")
    if (had := source.initial_memory() is not None) != (
        algorithm.initial_memory(learner) is not None
    ):
        raise ValueError(
            f"the initial policy has {'a' if had else 'no'} memory, and its actor cannot be "
            f"handed to a learner {'without' if had else 'with'} one"
        )
    average = getattr(source.learner, "average", None)
    params = _converted(average or source.learner.actor.params, learner.actor.params)
    if "norm_1" in params and "norm_1" not in learner.actor.params:
        raise ValueError(
            f"the initial actor has layer norms, which that of {type(algorithm).__name__} lacks; "
            "start vdn or qmix from it, or train it with --no-actor-layer-norm"
        )
    require_like(learner.actor.params, params, "the initial actor's weights do not fit")
    actor = learner.actor.replace(params=params)
    if isinstance(algorithm, ActorLearner | BC):  # an optimiser may keep a copy of the weights
        actor = Trainable.create(params, algorithm.optimizer("actor", algorithm.actor_lr))
    learner = learner.replace(actor=actor)
    if getattr(learner, "average", None) is not None:
        learner = learner.replace(average=_copy(params))
    if "actor" in getattr(learner, "targets", {}):
        learner = learner.replace(targets=learner.targets | {"actor": _copy(params)})
    scales = source.normalizer.agent_state
    require_like(normalizer.agent_state, scales, "the initial policy's input scales do not fit")
    settled = scales and [x and _settled(x) for x in _copy(scales)]
    return learner, normalizer.replace(agent_state=settled)


def _settled(moments: Screened) -> Screened:
    """A clone's scales come from a small sample, and the warm-up alone would outweigh that."""
    count = jnp.where(moments.count > 0, jnp.maximum(moments.count, _ADOPTED_STEPS), 0)
    return moments.replace(count=count)


def _converted(params: ArrayTree, like: ArrayTree) -> ArrayTree:
    """A Gaussian actor's outputs are a deterministic one's, and then as many log sigmas."""
    params = _copy(params)
    if "output" not in params or "output" not in like:
        return params
    kernel, bias = params["output"]["kernel"], params["output"]["bias"]
    size = like["output"]["bias"].shape[-1]
    if bias.shape[-1] == 2 * size:
        kernel, bias = kernel[..., :size], bias[..., :size]
    elif 2 * bias.shape[-1] == size:
        kernel = jnp.concatenate([kernel, jnp.zeros_like(kernel)], axis=-1)
        bias = jnp.concatenate([bias, jnp.full_like(bias, _ADDED_LOG_SIGMA)], axis=-1)
    return {**params, "output": {"kernel": kernel, "bias": bias}}


def _copy(tree: ArrayTree) -> ArrayTree:
    """The state gets donated, and the source must outlive that."""
    return jax.tree.map(jnp.array, tree)
