"""Collecting and learning as one pure, compiled loop."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array
from jax.typing import ArrayLike

from maqac.training import loop, rivals, self_play, sharding, warm_start
from maqac.training.metrics import Metrics, episode_totals, learners_means, report
from maqac.training.normalization import Normalizer
from maqac.training.policy import Policy
from maqac.training.rivals import collector_of
from maqac.training.setup import Setup, input_views
from maqac.training.shifts import shifted
from maqac.training.state import (
    Drawn,
    TrainState,
    first_state,
    learners_obs,
    placed,
)
from maqac.training.teams import per_team
from maqac_envs import keys
from maqac_envs.branching import select
from maqac_envs.hosted.env import interface_of
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout import Evaluation, Row, row_checks, streams
from maqac_rollout.collection import CollectorState, Turn
from maqac_rollout.packing import Packed
from maqac_rollout.stepping import Answer


class Trainer(Setup):
    """Trains `algorithm` on `env`. `init` and `run` are pure: jit them, vmap them.

    An iteration has three steps: `collect`, `draw` and `learn`. The algorithm's `experience`
    decides what they do. By default they step every env once and make `updates_per_step` updates.

    `views`, a dict of `rollout.View`s of "obs", "actions" and "rewards", replaces what the learner
    sees, when it acts and when it trains. `history` is short for the usual ones.

    `data`, rows from `rollout.load_dataset` or `rollout.collect`, is in the replay from the start.
    `BC` learns from it alone and steps no env. `initial_policy` hands its actor to the learner,
    and makes the warm-up's steps.

    If the env has teams, `state.learner.states` has a state of the algorithm for each. `opponents`,
    a dict of policies by team, play those teams and stay as they are.

    `devices`, such as `jax.devices()`, share the envs, the replay and each batch. Each samples
    from its own envs' rows, and all hold the same weights, moved by the whole batch's gradient.
    """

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

    def evaluate(self, key: Array, policy: Policy, *, episodes: int = 10) -> Evaluation:
        """Score `policy` as a run does: against the `opponents`, and in self-play team by team."""
        return rivals.evaluation(key, self, policy, episodes)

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
            batches = state.normalizer.batch(batches, gamma, self.n_step)
            return shifted(key, batches, self.image_shift)

        rows = state.replay.rows if self.experience.steps else None  # else it is whole on each
        batches = sharding.with_own_keys(self.devices, sample, sample_key, rows, axis=1)
        return keys.split(update_key, len(jax.tree.leaves(batches)[0])), batches

    @jax.jit
    def learn(self, learner: ArrayTree, drawn: Drawn) -> tuple[ArrayTree, Metrics]:
        """`state.learner` after the updates that were `drawn`, and the means of their metrics."""
        update = per_team(self.algorithm, self.teams).update
        learner, metrics = jax.lax.scan(
            lambda learner, inputs: update(inputs[0], learner, inputs[1]), learner, drawn
        )
        return learner, learners_means(metrics)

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
        state = loop.warm_up(_OneProgram(self), self._start(key), self.warmup_iterations)
        return placed(self, state)

    @jax.jit
    def _run(self, state: TrainState, iterations: Array) -> tuple[TrainState, Metrics]:
        state, sums = loop.train(_OneProgram(self), state, iterations)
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
        policy, key = self.policy(state), keys.split(state.key, 4)[1]
        pool = self_play.grown(state.pool, self_play.offered(state.pool, policy))
        # Were the old weights read beside that write, XLA would copy the whole pool at every step.
        members = state.pool and pool and state.pool.replace(weights=pool.weights)
        collector = collector_of(self, members, policy)
        step = functools.partial(collector.step, policy=self._exploring(state, at_random))
        stepped = sharding.with_own_keys(self.devices, step, key, state.collector)
        return self._store(state.replace(pool=pool), *stepped)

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


@dataclasses.dataclass(frozen=True)
class _OneProgram:
    """The `loop.Driver` that is traced."""

    trainer: Trainer

    def repeat(self, times: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
        return jax.lax.fori_loop(0, times, body, carry)

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: ArrayLike) -> TrainState:
        state = self.trainer.collect(state.replace(learner=learner), warming_up=warming_up)
        return placed(self.trainer, state).replace(learner=None)

    def draw(self, state: TrainState) -> Drawn:
        drawn: Drawn = self.trainer.draw(state)
        return drawn

    def learn(self, learner: ArrayTree, drawn: Drawn, sums: Metrics) -> Callable[[], loop.Learned]:
        learner, metrics = self.trainer.learn(learner, drawn)
        if (devices := self.trainer.devices) is not None:
            learner = jax.lax.with_sharding_constraint(learner, sharding.replicated(devices))
        return lambda: (learner, optax.tree.add(sums, metrics))

    def no_sums(self, learner: ArrayTree, drawn: Drawn) -> Metrics:
        shapes = jax.eval_shape(Trainer.learn, self.trainer, learner, drawn)[1]
        zeros: Metrics = optax.tree.zeros_like(shapes)
        return zeros


@dataclasses.dataclass(frozen=True)
class _EitherPhase(_OneProgram):
    """Warms up or trains, as traced flags say."""

    warms_up: Array
    at_random: Array

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: ArrayLike) -> TrainState:
        return super().collect(state, learner, self.at_random)

    def learn(self, learner: ArrayTree, drawn: Drawn, sums: Metrics) -> Callable[[], loop.Learned]:
        learn, times = super().learn, 1 - self.warms_up.astype(int)
        # A `cond` would copy the learner.
        learned = self.repeat(times, lambda _, x: learn(x[0], drawn, x[1])(), (learner, sums))
        return lambda: learned


def run_or_warm_up(
    trainer: Trainer, state: TrainState, iterations: Array, warms_up: Array, at_random: Array
) -> tuple[TrainState, Metrics]:
    """`Trainer.run`, or else iterations of the warm-up. With both, the env is compiled once."""
    state, sums = loop.train(_EitherPhase(trainer, warms_up, at_random), state, iterations)
    ended, metrics = report(state.ended, sums, iterations)
    return placed(trainer, state.replace(ended=select(warms_up, state.ended, ended))), metrics


def policy_of(trainer: Trainer, learner: ArrayTree, normalizer: Normalizer) -> Policy:
    views, interface = input_views(trainer), interface_of(trainer.env)
    return Policy(trainer.algorithm, learner, normalizer, views=views, interface=interface)


def before_envs(trainer: Trainer, state: TrainState, at_random: Array) -> tuple[Turn, Any]:
    """One step of `collect` up to where the envs are called, and what the rest needs of weights."""
    policy, key = trainer.policy(state), keys.split(state.key, 4)[1]
    collector = collector_of(trainer, state.pool, policy)
    turn = collector.decide(key, state.collector, trainer._exploring(state, at_random))
    return turn, (policy.initial_memory(), self_play.offered(state.pool, policy))


def after_envs(
    trainer: Trainer, state: TrainState, turn: Turn, answer: Answer, carried: Any
) -> TrainState:
    """The rest of that step, which reads no weights."""
    first_memory, offered = carried
    stepped = collector_of(trainer).record(state.collector, turn, answer, first_memory)
    return trainer._store(state.replace(pool=self_play.grown(state.pool, offered)), *stepped)


def starts_at_random(trainer: Trainer) -> bool:
    """Whether the warm-up takes random actions, and not the learner's."""
    return trainer.experience.starts_at_random and trainer.initial_policy is None


def steps_per_iteration(trainer: Trainer) -> int:
    """Runs are measured in env steps, or in updates if the learner takes no env steps."""
    return trainer.num_envs * trainer.experience.steps or trainer.updates_per_step
