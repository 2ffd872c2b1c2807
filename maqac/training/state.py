"""The arrays that training carries along: their first values, and the devices that hold them."""

import functools
from typing import TYPE_CHECKING, Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac.training import sharding, warm_start
from maqac.training.metrics import Metrics, episode_totals
from maqac.training.normalization import Normalizer
from maqac_envs import EpisodeStatistics, Observation, keys, random_action
from maqac_envs.types import ArrayTree
from maqac_rollout import Collector, Replay, Row, faults
from maqac_rollout.collection import CollectorState, with_memory
from maqac_rollout.history import History

if TYPE_CHECKING:
    from maqac.training.trainer import Trainer


class TrainState(flax.struct.PyTreeNode):
    """Everything that training remembers."""

    key: Array
    collector: CollectorState
    replay: Replay
    normalizer: Normalizer
    learner: ArrayTree  # the algorithm's state
    ended: Metrics  # totals over the episodes that have ended since `run` last reported
    data: Replay | None = None  # for a learner that reads a dataset beside its own rows


Drawn = tuple[Array, ArrayTree]  # [U, ...]: the keys and batches of one iteration's updates


def first_state(trainer: "Trainer", key: Array) -> TrainState:
    """Before the warm-up."""
    algorithm, spec, views = trainer.algorithm, trainer.env.spec, trainer.sizes.views

    def reset(key: Array, _: None) -> CollectorState:
        each = collector_of(trainer)
        first = each.stepper.idle(keys.split(key, each.num_envs))
        return each.begun(first, trainer.stagger_episodes, views)

    key, reset_key, learner_key = keys.split(key, 3)
    collector = sharding.with_own_keys(trainer.devices, reset, reset_key, None)
    obs = jax.tree.map(lambda x: x[0], learners_obs(collector))
    learner = algorithm.init(learner_key, spec, obs)
    collector = with_memory(collector, algorithm.initial_memory(learner))
    collector = collector.replace(fault=faults.none(trainer.num_envs))
    normalizer = Normalizer.create(
        obs,
        observations=trainer.normalize_observations,
        rewards=trainer.normalize_rewards,
        images=not algorithm.reads_images,
        entities_of=spec if algorithm.reads_entities else None,
    )
    example = _example_row(trainer, key, collector, learner, normalizer.observation(obs))
    replay, data = trainer.experience.store(example, trainer.data, trainer.sizes)
    if trainer.data is not None:
        key, sample_key = jax.random.split(key)
        normalizer = warm_start.fitted(sample_key, normalizer, data or replay, views)
    if trainer.initial_policy is not None:
        source = trainer.initial_policy
        learner, normalizer = warm_start.adopted(source, algorithm, learner, normalizer)
    ended = optax.tree.zeros_like(episode_totals(collector, collector.timestep))
    return placed(trainer, TrainState(key, collector, replay, normalizer, learner, ended, data))


def _example_row(
    trainer: "Trainer", key: Array, collector: CollectorState, learner: ArrayTree, obs: Observation
) -> Row:
    """[E, ...], like those that will be collected."""
    memory = trainer.algorithm.initial_memory(learner)
    step = functools.partial(trainer.algorithm.step, explore=True)
    extras = jax.eval_shape(step, key, learner, memory, obs)[2]
    extras = jax.tree.map(lambda x: jnp.zeros((trainer.num_envs, *x.shape), x.dtype), extras)
    action = random_action(key, trainer.env.spec, collector.timestep.obs)
    return Row(collector.timestep, action, extras, collector.memory)


def smallest_state(trainer: "Trainer") -> TrainState:
    """The shapes of a state with one env and no data. Those of any size could overflow a trace."""
    rows = trainer.experience.fewest_rows(trainer.sizes)
    tiny = trainer.replace(num_envs=1, replay_size=rows, data=None, devices=None)
    state: TrainState = jax.eval_shape(lambda: first_state(tiny, jax.random.key(0)))
    return state


def collector_of(trainer: "Trainer") -> Collector:
    """That of each device."""
    num_envs, devices = trainer.num_envs, len(trainer.devices or [0])
    env, ramp = EpisodeStatistics(trainer.env), trainer.ramp_steps // num_envs
    return Collector(env, num_envs=num_envs // devices, ramp=ramp)


def learners_obs(collector: CollectorState) -> Observation:
    """[E, ...]: what the learner is about to act on, before normalisation."""
    if collector.history is None:
        return collector.timestep.obs
    return jax.vmap(History.observation)(collector.history)


def placement(trainer: "Trainer") -> Any:
    """Which of the trainer's `devices` hold each part of its state, as a prefix of that state."""
    assert trainer.devices is not None
    whole: Any = sharding.replicated(trainer.devices)
    by_env: Any = sharding.split(trainer.devices)
    replay = Replay(by_env, whole, whole) if trainer.experience.steps else whole
    return TrainState(whole, by_env, replay, whole, whole, whole, whole)


def placed(trainer: "Trainer", state: TrainState) -> TrainState:
    if trainer.devices is not None:
        state = jax.lax.with_sharding_constraint(state, placement(trainer))
    return state
