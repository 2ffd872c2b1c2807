"""The arrays that training carries along: their first values, and the devices that hold them."""

import functools
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac.learners import Algorithm
from maqac.training import sharding, warm_start
from maqac.training.metrics import Metrics, episode_totals
from maqac.training.normalization import Normalizer
from maqac.training.policy import Policy
from maqac.training.rivals import collector_of
from maqac.training.self_play import Pool
from maqac.training.setup import Setup
from maqac.training.teams import TeamStates, per_team, scaling_each_team
from maqac_envs import Observation, keys, random_action
from maqac_envs.copies import without_copies
from maqac_envs.types import ArrayTree
from maqac_rollout import Collector, Replay, Row, faults
from maqac_rollout.collection import CollectorState, HeldKeys, with_memory
from maqac_rollout.history import History


class TrainState(flax.struct.PyTreeNode):
    """Everything that training remembers."""

    key: Array
    collector: CollectorState
    replay: Replay
    normalizer: Normalizer
    learner: ArrayTree  # the algorithm's state
    ended: Metrics  # totals over the episodes that have ended since `run` last reported
    data: Replay | None = None  # for a learner that reads a dataset beside its own rows
    pool: Pool | None = None  # of earlier policies, in self-play


Drawn = tuple[Array, ArrayTree]  # [U, ...]: the keys and batches of one iteration's updates


def first_state(setup: Setup, key: Array) -> TrainState:
    """Before the warm-up."""
    algorithm, spec, views = setup.algorithm, setup.env.spec, setup.sizes.views
    method = per_team(algorithm, setup.teams)
    key, reset_key, learner_key = keys.split(key, 3)

    def started(each: Collector) -> CollectorState:
        def reset(key: Array, _: None) -> CollectorState:
            first = each.stepper.idle(keys.split(key, each.num_envs))
            return each.begun(first, setup.stagger_episodes, views)

        state: CollectorState = sharding.with_own_keys(setup.devices, reset, reset_key, None)
        return state.replace(fault=faults.none(setup.num_envs))

    collector = started(collector_of(setup.replace(self_play=False, opponents={})))
    obs = jax.tree.map(lambda x: x[0], learners_obs(collector))
    learner = method.init(learner_key, spec, obs)
    collector = with_memory(collector, method.initial_memory(learner))
    normalizer = Normalizer.create(
        obs,
        observations=setup.normalize_observations,
        rewards=setup.normalize_rewards,
        images=not algorithm.reads_images,
        entities_of=spec if algorithm.reads_entities else None,
    )
    normalizer = scaling_each_team(normalizer, learner)
    example = _example_row(setup, key, collector, learner, normalizer.observation(obs))
    replay, data = setup.experience.store(example, setup.data, setup.sizes)
    if setup.data is not None:
        key, sample_key = jax.random.split(key)
        normalizer = warm_start.fitted(sample_key, normalizer, data or replay, views)
    if setup.initial_policy is not None:
        learner, normalizer = _adopted(setup.initial_policy, algorithm, learner, normalizer)
    policy, pool = Policy(algorithm, learner, normalizer, views=views), None
    if setup.self_play:
        seen = jax.tree.map(lambda x: x[0], collector.timestep.obs)
        pool = Pool.of(policy, seen, setup.self_play_pool)
    if setup.self_play or setup.opponents:  # who can be seated only now that the policy exists
        collector = started(collector_of(setup, pool, policy)).replace(memory=collector.memory)
    if setup.hold_noise > 1:
        steps = jnp.where(jnp.arange(setup.num_envs) % 4 == 3, setup.hold_noise, 1)
        held = HeldKeys(keys.split(reset_key, setup.num_envs), steps.astype(jnp.int32))
        collector = collector.replace(held=held)
    ended = optax.tree.zeros_like(episode_totals(collector, collector.timestep))
    return placed(setup, TrainState(key, collector, replay, normalizer, learner, ended, data, pool))


def _adopted(
    source: Policy, algorithm: Algorithm, learner: Any, normalizer: Normalizer
) -> tuple[Any, Normalizer]:
    """With the actor of `source`, or with that of each team that both have."""
    if not isinstance(learner, TeamStates) and not source.teams:
        return warm_start.adopted(source, algorithm, learner, normalizer)
    states = dict(getattr(learner, "states", {}))
    if not states or not states.keys() <= set(source.teams):
        had, needed = (", ".join(x) or "all agents together" for x in (source.teams, states))
        raise ValueError(
            f"the initial policy has actors for {had}, and this run needs them for {needed}; "
            "separate_teams decides whether each team has its own"
        )
    for team, state in states.items():
        own = source.replace(learner=source.learner.states[team])
        states[team], normalizer = warm_start.adopted(own, algorithm, state, normalizer)
    return learner.replace(states=states), normalizer


def _example_row(
    setup: Setup, key: Array, collector: CollectorState, learner: ArrayTree, obs: Observation
) -> Row:
    """[E, ...], like those that will be collected."""
    method = per_team(setup.algorithm, setup.teams)
    memory, step = method.initial_memory(learner), functools.partial(method.step, explore=True)
    extras = jax.eval_shape(step, key, learner, memory, obs)[2]
    extras = jax.tree.map(lambda x: jnp.zeros((setup.num_envs, *x.shape), x.dtype), extras)
    action = random_action(key, setup.env.spec, collector.timestep.obs)
    timestep = collector.timestep.replace(obs=without_copies(setup.env, collector.timestep.obs))
    return Row(timestep, action, extras, collector.memory)


def smallest_state(setup: Setup) -> TrainState:
    """The shapes of a state with one env and no data. Those of any size could overflow a trace."""
    rows = setup.experience.fewest_rows(setup.sizes)
    tiny = setup.replace(num_envs=1, replay_size=rows, data=None, devices=None)
    state: TrainState = jax.eval_shape(lambda: first_state(tiny, jax.random.key(0)))
    return state


def example_obs(setup: Setup) -> Observation:
    """The shapes of what the learner is given in one env."""
    every = jax.eval_shape(learners_obs, smallest_state(setup).collector)
    obs: Observation = jax.tree.map(lambda x: x.update(shape=x.shape[1:]), every)
    return obs


def learners_obs(collector: CollectorState) -> Observation:
    """[E, ...]: what the learner is about to act on, before normalisation."""
    if collector.history is None:
        return collector.timestep.obs
    return jax.vmap(History.observation)(collector.history)


def placement(setup: Setup) -> Any:
    """Which of the trainer's `devices` hold each part of its state, as a prefix of that state."""
    assert setup.devices is not None
    whole: Any = sharding.replicated(setup.devices)
    by_env: Any = sharding.split(setup.devices)
    replay = Replay(by_env, whole, whole) if setup.experience.steps else whole
    return TrainState(whole, by_env, replay, whole, whole, whole, whole, whole)


def placed(setup: Setup, state: TrainState) -> TrainState:
    if setup.devices is not None:
        state = jax.lax.with_sharding_constraint(state, placement(setup))
    return state
