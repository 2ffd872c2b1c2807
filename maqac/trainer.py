"""Collecting and learning as one pure, compiled loop."""

import dataclasses
import math

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.algorithms import Algorithm
from maqac.normalization import Normalizer
from maqac.policy import Policy
from maqac_envs import Env, EpisodeStatistics, Observation, TimeStep, random_action
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout import Collector, Replay, Row
from maqac_rollout.collection import CollectorState
from maqac_rollout.types import PolicyFn

Metrics = dict[str, Array]

EPISODE_COUNTS = ("episodes", "diverged")
EPISODE_MEANS = ("episode_return", "episode_length")


class TrainState(flax.struct.PyTreeNode):
    """Everything that training remembers."""

    key: Array
    collector: CollectorState
    replay: Replay
    normalizer: Normalizer
    learner: ArrayTree  # the algorithm's state
    ended: Metrics  # totals over the episodes that have ended since `run` last reported


class Trainer(flax.struct.PyTreeNode):
    """Trains `algorithm` on `env`. `init` and `run` are pure: jit them, vmap them.

    One iteration steps every env once and then makes `updates_per_step` updates.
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

    def init(self, key: Array) -> TrainState:
        """Reset the envs, make the networks and fill the replay with `warmup_steps` steps."""
        self.validate()
        state: TrainState = self._init(key)
        return state

    def run(self, state: TrainState, iterations: int | Array) -> tuple[TrainState, Metrics]:
        """Collect and learn. `iterations` may be traced, so one compilation serves any length.

        The metrics are scalars for this call: the counts `episodes` and `diverged`, the mean
        `episode_return` and `episode_length` of the episodes that ended (NaN if none did), and
        the mean of each of the algorithm's own.
        """
        self.validate()
        if not isinstance(iterations, Array):
            require_integer("iterations", iterations)

        result: tuple[TrainState, Metrics] = self._run(state, iterations)
        return result

    def policy(self, state: TrainState) -> Policy:
        """The deterministic policy that `state` has learned."""
        return Policy(self.algorithm, state.learner, state.normalizer)

    def validate(self) -> None:
        """Raise ValueError for a setting out of range. `init` and `run` call this."""
        if not isinstance(self.env, Env):
            raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {self.env!r}")
        if not isinstance(self.algorithm, Algorithm):
            raise ValueError(f"algorithm must be one like maqac.MASAC(), not {self.algorithm!r}")
        settings.validate(self)
        settings.validate(self.algorithm)
        smallest = self.num_envs * (self.n_step + 1)
        if self.replay_size < smallest:
            raise ValueError(
                f"replay_size must be at least num_envs * (n_step + 1) = {smallest}, "
                f"not {self.replay_size}"
            )

    @property
    def warmup_iterations(self) -> int:
        """How often `init` steps every env."""
        return math.ceil(self.warmup_steps / self.num_envs)

    @property
    def _collector(self) -> Collector:
        ramp = self.ramp_steps // self.num_envs
        return Collector(EpisodeStatistics(self.env), num_envs=self.num_envs, ramp=ramp)

    @jax.jit
    def _init(self, key: Array) -> TrainState:
        def act_randomly(key: Array, obs: Observation) -> Array:
            return random_action(key, self.env.spec, obs)

        key, reset_key, learner_key = jax.random.split(key, 3)
        collector = self._collector.init(reset_key, stagger=self.stagger_episodes)
        timestep = collector.timestep
        obs = jax.tree.map(lambda x: x[0], timestep.obs)
        example = Row(timestep, act_randomly(key, timestep.obs))
        state = TrainState(
            key=key,
            collector=collector,
            replay=Replay.empty(example, size=self.replay_size),
            normalizer=Normalizer.create(
                obs, observations=self.normalize_observations, rewards=self.normalize_rewards
            ),
            learner=self.algorithm.init(learner_key, self.env.spec, obs),
            ended=optax.tree.zeros_like(_episode_totals(timestep, collector.cut_at)),
        )
        warmed_up: TrainState = jax.lax.fori_loop(
            0, self.warmup_iterations, lambda _, s: self._collect(s, act_randomly), state
        )
        return warmed_up

    @jax.jit
    def _run(self, state: TrainState, iterations: Array) -> tuple[TrainState, Metrics]:
        def iterate(_: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, sums = carry
            state = self._collect(state, self.policy(state).replace(explore=True))
            state, metrics = self._learn(state)
            return state, optax.tree.add(sums, metrics)

        zeros = optax.tree.zeros_like(jax.eval_shape(Trainer._learn, self, state)[1])
        state, sums = jax.lax.fori_loop(0, iterations, iterate, (state, zeros))
        ended = state.ended
        metrics = {name: total / iterations for name, total in sums.items()} | ended
        for name in EPISODE_MEANS:
            metrics[name] = ended[name] / ended["episodes"]
        return state.replace(ended=optax.tree.zeros_like(ended)), metrics

    def _collect(self, state: TrainState, policy: PolicyFn) -> TrainState:
        key, step_key = jax.random.split(state.key)
        collector, row = self._collector.step(step_key, state.collector, policy)
        return state.replace(
            key=key,
            collector=collector,
            replay=state.replay.add(row),
            normalizer=state.normalizer.update(row.timestep),
            ended=optax.tree.add(
                state.ended, _episode_totals(row.timestep, state.collector.cut_at)
            ),
        )

    @jax.jit
    def _learn(self, state: TrainState) -> tuple[TrainState, Metrics]:
        key, sample_key, update_key = jax.random.split(state.key, 3)
        # Sampling for all the updates at once keeps the replay out of their loop.
        batch = state.replay.sample(
            sample_key,
            batch_size=self.updates_per_step * self.batch_size,
            gamma=self.algorithm.gamma,
            n_step=self.n_step,
        )
        batches = jax.tree.map(
            lambda x: x.reshape(self.updates_per_step, self.batch_size, *x.shape[1:]),
            state.normalizer.batch(batch),
        )
        learner, metrics = jax.lax.scan(
            lambda learner, inputs: self.algorithm.update(inputs[0], learner, inputs[1]),
            state.learner,
            (jax.random.split(update_key, self.updates_per_step), batches),
        )
        return state.replace(key=key, learner=learner), jax.tree.map(jnp.mean, metrics)


def _episode_totals(timestep: TimeStep, cut_at: Array) -> Metrics:
    """Sums over those of the envs [E] whose episode ends here, other than at `cut_at`."""
    last, metrics = timestep.last & (timestep.step != cut_at), timestep.metrics
    return {
        "episodes": last.sum(dtype=jnp.int32),
        "diverged": (last & (metrics.get("diverged", 0) > 0)).sum(dtype=jnp.int32),
        "episode_return": metrics["episode_return"].sum(where=last),
        "episode_length": metrics["episode_length"].sum(where=last, dtype=jnp.float32),
    }
