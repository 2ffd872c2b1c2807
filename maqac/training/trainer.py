"""Collecting and learning as one pure, compiled loop."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from flax.core import FrozenDict
from jax import Array

from maqac import settings
from maqac.algorithms import Algorithm
from maqac.training import sharding, warm_start
from maqac.training.metrics import Metrics, episode_totals, report
from maqac.training.normalization import Normalizer
from maqac.training.policy import Policy
from maqac_envs import Env, EpisodeStatistics, Observation, keys, random_action
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout import Batch, Collector, Replay, Row, streams
from maqac_rollout.collection import CollectorState
from maqac_rollout.history import History, last_steps, team_views
from maqac_rollout.types import PolicyFn
from maqac_rollout.views import Views, look_back


class TrainState(flax.struct.PyTreeNode):
    """Everything that training remembers."""

    key: Array
    collector: CollectorState
    replay: Replay
    normalizer: Normalizer
    learner: ArrayTree  # the algorithm's state
    ended: Metrics  # totals over the episodes that have ended since `run` last reported


Drawn = tuple[Array, Batch]  # [updates_per_step, ...]: the keys and batches of one iteration
_Carry = tuple[TrainState, Drawn, Metrics]


class Trainer(flax.struct.PyTreeNode):
    """Trains `algorithm` on `env`. `init` and `run` are pure: jit them, vmap them.

    One iteration steps every env once and makes `updates_per_step` updates. Both start from
    the state that the iteration before has left, so neither has to wait for the other.

    `views`, a dict of `rollout.View`s of "obs", "actions" and "rewards", replaces what the learner
    sees, when it acts and when it trains. `history` is short for the usual ones.

    `data`, rows from `rollout.load_dataset` or `rollout.collect`, is in the replay from the start.
    `BC` learns from it alone and steps no env. `initial_policy` hands its actor to the learner,
    and makes the warm-up's steps.

    `devices`, such as `jax.devices()`, share the envs, the replay and each batch. Each samples
    from its own envs' rows, and all hold the same weights, moved by the whole batch's gradient.
    """

    env: Env = flax.struct.field(pytree_node=False)
    algorithm: Algorithm
    _: dataclasses.KW_ONLY
    num_envs: int = settings.count(32, "envs stepped side by side")
    updates_per_step: int = settings.count(4, "updates after each step of all envs")
    batch_size: int = settings.count(128, "transitions per update")
    n_step: int = settings.count(3, "rewards added up before bootstrapping")
    replay_size: int = settings.count(100_000, "rows of replay, over all envs")
    warmup_steps: int = settings.count(
        6400, "env steps with random actions before learning starts", minimum=0
    )
    stagger_episodes: bool = settings.switch(
        True, "cut the first episodes short, to break lockstep"
    )
    ramp_steps: int = settings.count(
        0, "env steps over which episodes grow from a twentieth to full length", minimum=0
    )
    normalize_observations: bool = settings.switch(True, "standardise each feature")
    normalize_rewards: bool = settings.switch(True, "divide rewards by their root mean square")
    history: int = settings.count(
        1, "newest observations that the learner sees, with the actions between them"
    )
    views: Views | None = flax.struct.field(pytree_node=False, default=None)
    data: Row | None = None
    initial_policy: Policy | None = None
    devices: sharding.Devices | None = flax.struct.field(pytree_node=False, default=None)

    def __post_init__(self) -> None:
        if isinstance(self.views, Mapping) and not isinstance(self.views, FrozenDict):
            object.__setattr__(self, "views", FrozenDict(self.views))  # part of jit's cache key
        if isinstance(self.devices, list):
            object.__setattr__(self, "devices", tuple(self.devices))

    def init(self, key: Array) -> TrainState:
        """Reset the envs, make the networks and fill the replay with `warmup_steps` steps."""
        state: TrainState = self._ready()._init(key)
        return state

    def _ready(self) -> "Trainer":
        """Checked, and with `data` in the env's own layout."""
        self.validate()
        if self.algorithm._offline and self.data is None:
            raise ValueError(f"{type(self.algorithm).__name__} needs data to learn from; give data")
        data = None if self.data is None else streams.require_fit(self.data, self.env)
        return self.replace(data=data)

    def run(self, state: TrainState, iterations: int | Array) -> tuple[TrainState, Metrics]:
        """Collect and learn. `iterations` may be traced, so one compilation serves any length.

        The metrics are scalars for this call: the counts `episodes` and `diverged`, the mean
        `episode_return` and `episode_length` of the episodes that ended (NaN if none did), and
        the mean of each of the algorithm's own.
        """
        self.validate()
        if not isinstance(iterations, Array):
            require_integer("iterations", iterations)

        started = self.replace(data=None, initial_policy=None)
        result: tuple[TrainState, Metrics] = started._run(state, iterations)
        return result

    def policy(self, state: TrainState) -> Policy:
        """The deterministic policy that `state` has learned."""
        return Policy(self.algorithm, state.learner, state.normalizer, views=input_views(self))

    def validate(self) -> None:
        """Raise ValueError for a setting out of range. `init` and `run` call this."""
        if not isinstance(self.env, Env):
            raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {self.env!r}")
        if not isinstance(self.algorithm, Algorithm):
            raise ValueError(f"algorithm must be one like maqac.MASAC(), not {self.algorithm!r}")
        settings.validate(self)
        settings.validate(self.algorithm)
        if self.views is not None and self.history != 1:
            raise ValueError("history is short for a set of views: give history or views, not both")
        reach = look_back(input_views(self))
        smallest = self.num_envs * (self.n_step + 1 + reach)
        if self.replay_size < smallest:
            earlier = f" + {reach} steps of history" if reach else ""
            raise ValueError(
                f"replay_size must be at least num_envs * (n_step + 1{earlier}) = {smallest}, "
                f"not {self.replay_size}"
            )
        warm_start.validate(self, input_views(self))
        if self.devices is not None:
            sharding.validate(self.devices, num_envs=self.num_envs, batch_size=self.batch_size)

    @property
    def warmup_iterations(self) -> int:
        """How often `init` steps every env."""
        return 0 if self.algorithm._offline else math.ceil(self.warmup_steps / self.num_envs)

    @property
    def _collector(self) -> Collector:
        """That of each device."""
        num_envs, ramp = self.num_envs // len(self.devices or [0]), self.ramp_steps // self.num_envs
        return Collector(EpisodeStatistics(self.env), num_envs=num_envs, ramp=ramp)

    @jax.jit
    def _init(self, key: Array) -> TrainState:
        state = self._fresh(key)
        if self.warmup_iterations:
            state = jax.lax.fori_loop(
                0, self.warmup_iterations, lambda _, state: self._collect(state, True), state
            )
        return self._placed(state)

    @jax.jit
    def _fresh(self, key: Array) -> TrainState:
        """The state before the warm-up."""

        def reset(key: Array, _: None) -> CollectorState:
            return self._collector.init(key, stagger=self.stagger_episodes, views=input_views(self))

        key, reset_key, learner_key = keys.split(key, 3)
        collector = sharding.with_own_keys(self.devices, reset, reset_key, None)
        timestep = collector.timestep
        obs = jax.tree.map(lambda x: x[0], _learners_obs(collector))
        example = Row(timestep, random_action(key, self.env.spec, timestep.obs))
        state = TrainState(
            key=key,
            collector=collector,
            replay=Replay.empty(example, size=self.replay_size),
            normalizer=Normalizer.create(
                obs,
                observations=self.normalize_observations,
                rewards=self.normalize_rewards,
                images=not self.algorithm._encoder_width,
            ),
            learner=self.algorithm.init(learner_key, self.env.spec, obs),
            ended=optax.tree.zeros_like(episode_totals(timestep, collector.cut_at)),
        )
        return self._placed(warm_start.start(self, state, input_views(self)))

    @jax.jit
    def _run(self, state: TrainState, iterations: Array) -> tuple[TrainState, Metrics]:
        def iterate(_: Array, carry: _Carry) -> _Carry:
            state, drawn, sums = carry
            learner, metrics = self._learn(state.learner, drawn)
            state = self._placed(self._collect(state, False).replace(learner=learner))
            return state, self._draw(state), optax.tree.add(sums, metrics)

        drawn = self._draw(state)
        zeros = optax.tree.zeros_like(jax.eval_shape(Trainer._learn, self, state.learner, drawn)[1])
        state, _, sums = jax.lax.fori_loop(0, iterations, iterate, (state, drawn, zeros))
        ended, metrics = report(state.ended, sums, iterations)
        return state.replace(ended=ended), metrics

    def _placed(self, state: TrainState) -> TrainState:
        if self.devices is not None:
            state = jax.lax.with_sharding_constraint(state, placement(self))
        return state

    def _collect(self, state: TrainState, warming_up: bool | Array) -> TrainState:
        key, step_key, _, _ = keys.split(state.key, 4)
        if self.algorithm._offline:
            return state.replace(key=key)
        policy: PolicyFn = self.policy(state).replace(explore=True)
        if warming_up is not False and self.initial_policy is None:
            policy = warm_start.RandomIf(warming_up, self.env.spec, policy, input_views(self))
        step = functools.partial(self._collector.step, policy=policy)
        collector, row = sharding.with_own_keys(self.devices, step, step_key, state.collector)
        return state.replace(
            key=key,
            collector=collector,
            replay=state.replay.add(row),
            normalizer=state.normalizer.update(
                row.timestep.replace(obs=_learners_obs(state.collector))
            ),
            ended=optax.tree.add(state.ended, episode_totals(row.timestep, state.collector.cut_at)),
        )

    @jax.jit
    def _draw(self, state: TrainState) -> Drawn:
        """Sampling for all the updates at once keeps the replay out of their loop."""
        _, _, sample_key, update_key = keys.split(state.key, 4)
        shape = self.updates_per_step, self.batch_size // len(self.devices or [0])

        def sample(key: Array, own: Row | None) -> ArrayTree:
            batch = state.replay.replace(rows=own or state.replay.rows).sample(
                key,
                batch_size=math.prod(shape),
                gamma=self.algorithm.gamma,
                n_step=self.n_step,
                views=input_views(self),
            )
            batch = state.normalizer.batch(batch)
            return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), batch)

        rows = None if self.algorithm._offline else state.replay.rows  # data is whole on each
        batches = sharding.with_own_keys(self.devices, sample, sample_key, rows, axis=1)
        return keys.split(update_key, self.updates_per_step), batches

    @jax.jit
    def _learn(self, learner: ArrayTree, drawn: Drawn) -> tuple[ArrayTree, Metrics]:
        learner, metrics = jax.lax.scan(
            lambda learner, inputs: self.algorithm.update(inputs[0], learner, inputs[1]),
            learner,
            drawn,
        )
        return learner, jax.tree.map(jnp.mean, metrics)


def input_views(trainer: Trainer) -> Views | None:
    """The views that the learner gets; None if it gets the env's observation as it is."""
    views = last_steps(trainer.history) if trainer.views is None else trainer.views
    return None if views is None else team_views(views)


def placement(trainer: Trainer) -> Any:
    """Which of the trainer's `devices` hold each part of its state, as a prefix of that state."""
    assert trainer.devices is not None
    whole: Any = sharding.replicated(trainer.devices)
    by_env: Any = sharding.split(trainer.devices)
    replay = Replay(whole if trainer.algorithm._offline else by_env, whole, whole)
    return TrainState(whole, by_env, replay, whole, whole, whole)


def steps_per_iteration(trainer: Trainer) -> int:
    """Runs are measured in env steps, or in updates if the learner takes no env steps."""
    return trainer.updates_per_step if trainer.algorithm._offline else trainer.num_envs


def _learners_obs(collector: CollectorState) -> Observation:
    """[E, ...]: what the learner is about to act on, before normalisation."""
    if collector.history is None:
        return collector.timestep.obs
    return jax.vmap(History.observation)(collector.history)
