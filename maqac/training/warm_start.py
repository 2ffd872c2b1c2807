"""Start training from random actions, from recorded rows, or from an earlier actor."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from maqac.algorithms.base import Trainable
from maqac.algorithms.model_factory import require_like
from maqac.training.normalization import Normalizer
from maqac.training.policy import Policy
from maqac_envs import EnvSpec, TimeStep, random_action
from maqac_envs.types import ArrayTree
from maqac_rollout import Replay, Row, streams
from maqac_rollout.types import PolicyFn
from maqac_rollout.views import Views

if TYPE_CHECKING:
    from maqac.training.trainer import Trainer, TrainState

_SAMPLES = 4096  # of the data, for its statistics
_ADDED_LOG_SIGMA = math.log(0.1)  # for an actor that had no spread of its own


@dataclasses.dataclass(frozen=True)
class RandomIf:
    """`policy`, or random actions if `condition` holds, so that one program can do both."""

    condition: bool | Array
    spec: EnvSpec
    policy: PolicyFn
    views: Views | None

    def __call__(self, key: Array, seen: Any) -> Array:
        action = random_action(key, self.spec, seen if self.views is None else seen._newest())
        if self.condition is True:
            return action
        return jnp.where(self.condition, action, self.policy(key, seen))


def validate(trainer: "Trainer", views: Views | None) -> None:
    """Raise ValueError if `data` or `initial_policy` cannot serve `trainer`, which has `views`."""
    data, source = trainer.data, trainer.initial_policy
    if data is not None:
        streams.require_rows(data)
        needed = math.ceil(data.timestep.last.size / trainer.num_envs) * trainer.num_envs
        if needed > trainer.replay_size and not trainer.algorithm._offline:
            raise ValueError(
                f"replay_size must be at least {needed} to hold the data, not {trainer.replay_size}"
            )
    if source is not None:
        if not isinstance(source, Policy):
            raise ValueError("initial_policy must be a Policy, such as maqac.load(folder) gives")
        if source.views != views:
            raise ValueError("the initial policy has another history or other views; use its own")


def start(trainer: "Trainer", state: "TrainState", views: Views | None) -> "TrainState":
    """The fresh `state` with the trainer's `data` and `initial_policy` taken in."""
    if (data := trainer.data) is not None:
        replay = _replay_of(data) if trainer.algorithm._offline else _seeded(state.replay, data)
        key, sample_key = jax.random.split(state.key)
        normalizer = _fitted(sample_key, state.normalizer, replay, views)
        state = state.replace(key=key, replay=replay, normalizer=normalizer)
    if trainer.initial_policy is not None:
        learner, normalizer = _adopted(trainer.initial_policy, state.learner, state.normalizer)
        state = state.replace(learner=learner, normalizer=normalizer)
    return state


def _replay_of(data: Row) -> Replay:
    """A full replay that holds `data` and nothing else."""
    rows = jax.tree.map(jnp.asarray, streams.joined(data))
    return Replay(rows, head=jnp.int32(0), filled=jnp.int32(rows.action.shape[1]))


def _seeded(replay: Replay, data: Row) -> Replay:
    """The empty `replay` with `data` shared out over its rings, as their oldest rows."""
    num_envs, capacity = replay.rows.timestep.last.shape
    parts = streams.divided(data, num_envs)
    length = parts.action.shape[1]
    rows = jax.tree.map(lambda ring, x: ring.at[:, :length].set(x), replay.rows, parts)
    return Replay(rows, head=jnp.int32(length % capacity), filled=jnp.int32(length))


def _fitted(key: Array, normalizer: Normalizer, replay: Replay, views: Views | None) -> Normalizer:
    """`normalizer` after it has seen a sample of `replay`."""
    batch = replay.sample(key, batch_size=_SAMPLES, gamma=1.0, views=views)
    ended, ones = batch.obs.active & (batch.discount == 0), jnp.ones(_SAMPLES, jnp.int32)
    return normalizer.update(TimeStep(batch.obs, batch.reward, ended, ones == 0, ones, {}))


def _adopted(source: Policy, learner: Any, normalizer: Normalizer) -> tuple[Any, Normalizer]:
    """`learner` with the actor of `source`, and `normalizer` with the scales that it knows."""
    if not all(isinstance(getattr(x, "actor", None), Trainable) for x in (source.learner, learner)):
        raise ValueError("only maqac's own learners can hand an actor to one another")
    average = getattr(source.learner, "average", None)
    params = _converted(average or source.learner.actor.params, learner.actor.params)
    require_like(learner.actor.params, params, "the initial actor's weights do not fit")
    learner = learner.replace(actor=Trainable.create(params))
    if getattr(learner, "average", None) is not None:
        learner = learner.replace(average=_copy(params))
    if "actor" in getattr(learner, "targets", {}):
        learner = learner.replace(targets=learner.targets | {"actor": _copy(params)})
    scales = source.normalizer.agent_state
    require_like(normalizer.agent_state, scales, "the initial policy's input scales do not fit")
    return learner, normalizer.replace(agent_state=_copy(scales))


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
