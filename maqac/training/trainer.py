"""Collecting and learning as one pure, compiled loop."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import optax
from flax.core import FrozenDict
from jax import Array
from jax.typing import ArrayLike

from maqac import settings
from maqac.experience import Experience, Sizes
from maqac.learners import Algorithm
from maqac.learners.subclassing import Node, require_overrides
from maqac.training import loop, sharding, warm_start
from maqac.training.metrics import Metrics, episode_totals, learners_means, report
from maqac.training.normalization import Normalizer
from maqac.training.policy import Policy
from maqac.training.state import (
    Drawn,
    TrainState,
    collector_of,
    first_state,
    learners_obs,
    placed,
)
from maqac_envs import Env, keys
from maqac_envs.hosted.env import interface_of
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout import Row, row_checks, streams
from maqac_rollout.collection import CollectorState, Turn
from maqac_rollout.history import last_steps, team_views
from maqac_rollout.packing import Packed
from maqac_rollout.stepping import Answer, stepper_of
from maqac_rollout.views import Views


class Trainer(Node):
    """Trains `algorithm` on `env`. `init` and `run` are pure: jit them, vmap them.

    An iteration has three steps: `collect`, `draw` and `learn`. The algorithm's `experience`
    decides what they do. By default they step every env once and make `updates_per_step` updates.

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
    num_envs: int = settings.count(32, "how many copies of the env are stepped side by side")
    updates_per_step: int = settings.count(
        4, "how many updates are made each time that all the envs have made one step"
    )
    batch_size: int = settings.count(128, "how many transitions each update learns from")
    n_step: int = settings.count(
        3,
        "how many real rewards a target adds up before it uses the critic's estimate for the rest",
        maximum=10_000,
    )
    replay_size: int = settings.count(
        100_000, "how many env steps the replay buffer holds, over all envs together"
    )
    warmup_steps: int = settings.count(
        6400, "env steps with random actions that fill the replay before learning starts", minimum=0
    )
    stagger_episodes: bool = settings.switch(
        True,
        "cut each env's first episode short at a different step, so that the envs do not all reset "
        "at the same time",
    )
    ramp_steps: int = settings.count(
        0,
        "start with training episodes of a twentieth of the time limit, and let them grow to the "
        "full limit over this many env steps; 0 turns this off",
        minimum=0,
    )
    normalize_observations: bool = settings.switch(
        True, "scale each observed feature to mean 0 and standard deviation 1"
    )
    normalize_rewards: bool = settings.switch(
        True,
        "learn from rewards divided by their root mean square; reported returns are not scaled",
    )
    history: int = settings.count(
        1,
        "how many of its latest observations an agent sees: with 4, it sees the last four and the "
        "three actions between them",
        maximum=1000,
    )
    views: Views | None = flax.struct.field(pytree_node=False, default=None)
    data: Row | Packed | None = None  # `maqac.train` checks its rows and packs them
    initial_policy: Policy | None = None
    devices: sharding.Devices | None = flax.struct.field(pytree_node=False, default=None)

    def __post_init__(self) -> None:
        if isinstance(self.views, Mapping) and not isinstance(self.views, FrozenDict):
            object.__setattr__(self, "views", FrozenDict(self.views))  # part of jit's cache key
        if isinstance(self.devices, list):
            object.__setattr__(self, "devices", tuple(self.devices))

    def init(self, key: Array) -> TrainState:
        """Reset the envs, make the networks and collect the warm-up."""
        state: TrainState = self._ready()._init(key)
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

        started = self.replace(data=None, initial_policy=None)
        result: tuple[TrainState, Metrics] = started._run(state, iterations)
        return result

    def policy(self, state: TrainState) -> Policy:
        """The deterministic policy that `state` has learned."""
        return policy_of(self, state.learner, state.normalizer)

    def start(self, key: Array) -> TrainState:
        """The state before the warm-up, for a loop of your own."""
        state: TrainState = self._ready()._start(key)
        return state

    def collect(self, state: TrainState, *, warming_up: ArrayLike = False) -> TrainState:
        """Make one iteration's env steps with the weights in `state`, and store their rows."""
        at_random = warming_up if warming_up is not False and starts_at_random(self) else None
        state = self._collect(state, at_random)
        return state

    @jax.jit
    def draw(self, state: TrainState) -> Drawn:
        """The keys and the normalised batches [U, ...] of one iteration's U updates.

        Drawing them all at once keeps the replay out of the updates' loop.
        """
        _, _, sample_key, update_key = keys.split(state.key, 4)

        def sample(key: Array, own: Row | None) -> ArrayTree:
            replay = state.replay.replace(rows=own or state.replay.rows)
            gamma = self.algorithm.gamma
            batches = self.experience.draw(key, replay, state.data, self.sizes, gamma)
            return state.normalizer.batch(batches, gamma, self.n_step)

        rows = state.replay.rows if self.experience.steps else None  # else it is whole on each
        batches = sharding.with_own_keys(self.devices, sample, sample_key, rows, axis=1)
        return keys.split(update_key, len(jax.tree.leaves(batches)[0])), batches

    @jax.jit
    def learn(self, learner: ArrayTree, drawn: Drawn) -> tuple[ArrayTree, Metrics]:
        """`state.learner` after the updates that were `drawn`, and the means of their metrics."""
        learner, metrics = jax.lax.scan(
            lambda learner, inputs: self.algorithm.update(inputs[0], learner, inputs[1]),
            learner,
            drawn,
        )
        return learner, learners_means(metrics)

    def validate(self) -> None:
        """Raise ValueError for a setting out of range. `init` and `run` call this."""
        if not isinstance(self.env, Env):
            raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {self.env!r}")
        if not isinstance(self.algorithm, Algorithm):
            raise ValueError(f"algorithm must be one like maqac.MASAC(), not {self.algorithm!r}")
        settings.validate(self)
        settings.validate(self.algorithm)
        require_overrides(self.algorithm)
        self.algorithm.require_env(self.env)
        if not isinstance(self.experience, Experience):
            raise ValueError(
                f"experience() must return one like maqac.experience.Transitions(), "
                f"not {self.experience!r}"
            )
        if self.views is not None and self.history != 1:
            raise ValueError("history is short for a set of views: give history or views, not both")
        if self.algorithm.reads_entities and input_views(self) is not None:
            raise ValueError(
                "an entity network reads the env's own observation, and no history or views; "
                "use memory=gru for the past, or network=mlp"
            )
        if self.data is not None and not isinstance(self.data, Packed):
            streams.require_rows(self.data)
        if self.initial_policy is not None:
            warm_start.require_source(self.initial_policy, input_views(self))
        stepper_of(self.env)  # which refuses wrappers that it cannot apply
        if self.env.on_host and self.devices is not None:
            raise ValueError("an env that runs on the host serves one device; leave devices out")
        if self.devices is not None:
            sharding.validate(self.devices, num_envs=self.num_envs)
        rows = self.data.rows if isinstance(self.data, Packed) else self.data
        self.experience.validate(self.sizes, rows)

    @property
    def experience(self) -> Experience:
        """How the algorithm wants its rows collected and read."""
        return self.algorithm.experience()

    @property
    def sizes(self) -> Sizes:
        """The settings that `experience` reads."""
        names = {field.name for field in dataclasses.fields(Sizes)} - {"views", "devices"}
        own = {name: getattr(self, name) for name in names}
        return Sizes(**own, views=input_views(self), devices=len(self.devices or [0]))

    @property
    def warmup_iterations(self) -> int:
        """How often `init` calls `collect`."""
        return self.experience.warmup_iterations(self.sizes)

    def _ready(self) -> "Trainer":
        """Checked, and with `data` in the env's own layout."""
        self.validate()
        if self.experience.needs_data and self.data is None:
            raise ValueError(f"{type(self.algorithm).__name__} needs data to learn from; give data")
        if self.data is None or isinstance(self.data, Packed):
            return self
        row_checks.require_values(self.data)
        return self.replace(data=streams.require_fit(self.data, self.env))

    @jax.jit
    def _init(self, key: Array) -> TrainState:
        state = loop.warm_up(loop.OneProgram(self), self._start(key), self.warmup_iterations)
        return placed(self, state)

    @jax.jit
    def _run(self, state: TrainState, iterations: Array) -> tuple[TrainState, Metrics]:
        state, sums = loop.train(loop.OneProgram(self), state, iterations)
        ended, metrics = report(state.ended, sums, iterations)
        return placed(self, state.replace(ended=ended)), metrics

    @jax.jit
    def _start(self, key: Array) -> TrainState:
        return first_state(self, key)

    @jax.jit
    def _collect(self, state: TrainState, at_random: Array | None) -> TrainState:
        steps = self.experience.steps
        if steps == 0:
            return state.replace(key=keys.split(state.key, 4)[0])
        if steps == 1:
            return self._step(state, at_random)
        state = jax.lax.fori_loop(0, steps, lambda _, state: self._step(state, at_random), state)
        return state

    def _step(self, state: TrainState, at_random: Array | None) -> TrainState:
        step = functools.partial(collector_of(self).step, policy=self._exploring(state, at_random))
        key = keys.split(state.key, 4)[1]
        return self._store(state, *sharding.with_own_keys(self.devices, step, key, state.collector))

    def _exploring(self, state: TrainState, at_random: Array | None) -> Any:
        learned = self.policy(state).replace(explore=True)
        return warm_start.Exploring(at_random, self.env.spec, learned)

    def _store(self, state: TrainState, collector: CollectorState, row: Row) -> TrainState:
        return state.replace(
            key=keys.split(state.key, 4)[0],
            collector=collector,
            replay=state.replay.add(self.experience.kept(row)),
            normalizer=state.normalizer.update(
                row.timestep.replace(obs=learners_obs(state.collector))
            ),
            ended=optax.tree.add(state.ended, episode_totals(state.collector, row.timestep)),
        )


def policy_of(trainer: Trainer, learner: ArrayTree, normalizer: Normalizer) -> Policy:
    views, interface = input_views(trainer), interface_of(trainer.env)
    return Policy(trainer.algorithm, learner, normalizer, views=views, interface=interface)


def before_envs(trainer: Trainer, state: TrainState, at_random: Array) -> Turn:
    """One step of `collect`, up to where the envs are called."""
    policy = trainer._exploring(state, at_random)
    return collector_of(trainer).decide(keys.split(state.key, 4)[1], state.collector, policy)


def after_envs(
    trainer: Trainer, state: TrainState, turn: Turn, answer: Answer, first_memory: ArrayTree
) -> TrainState:
    """The rest of that step, which reads no weights."""
    stepped = collector_of(trainer).record(state.collector, turn, answer, first_memory)
    return trainer._store(state, *stepped)


def input_views(trainer: Trainer) -> Views | None:
    """The views that the learner gets; None if it gets the env's observation as it is."""
    views = last_steps(trainer.history) if trainer.views is None else trainer.views
    return None if views is None else team_views(views)


def starts_at_random(trainer: Trainer) -> bool:
    """Whether the warm-up takes random actions, and not the learner's."""
    return trainer.experience.starts_at_random and trainer.initial_policy is None


def steps_per_iteration(trainer: Trainer) -> int:
    """Runs are measured in env steps, or in updates if the learner takes no env steps."""
    return trainer.num_envs * trainer.experience.steps or trainer.updates_per_step
