"""The ways to drive a plan's programs, which all give what `Trainer.run` gives."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from maqac.runs.execution.allocator import keeping_freed_memory
from maqac.runs.execution.bundles import Bundle, Bundler
from maqac.runs.execution.compilation import compiler_options, in_turn
from maqac.runs.execution.programs import Programs, Weights, evaluation_key, finished
from maqac.runs.plan import Plan
from maqac.training import loop
from maqac.training.metrics import Metrics, report, require_recordable
from maqac.training.rivals import collector_of
from maqac.training.state import Drawn, TrainState
from maqac.training.trainer import Trainer, after_envs, before_envs
from maqac_envs import HostEnvError
from maqac_envs.machine import usable_cores
from maqac_envs.types import ArrayTree
from maqac_rollout import Evaluation
from maqac_rollout.collection import Turn
from maqac_rollout.stepping import Answer, Order


def make_programs(plan: Plan) -> Programs:
    """Those that suit the plan's device and env."""
    collects = plan.trainer.experience.steps > 0
    if plan.trainer.env.on_host:
        return (Hosted if collects else ScoredOnHost)(plan)
    is_one_cpu = jax.default_backend() == "cpu" and plan.devices == 1
    # On one core nothing can overlap, and one program is faster than many calls.
    overlaps = is_one_cpu and collects and usable_cores() > 1
    return (Overlapped if overlaps else Programs)(plan)


class Overlapped(Programs):
    """On a CPU, collects on one thread while it learns on another.

    XLA shares a program among cores one operation at a time, which gains nothing for operations as
    small as these. An iteration's two halves are independent, so they run as programs of their own.
    This is also the `loop.Driver` that calls them. Among them, the learner travels as a `Bundle`.

    XLA runs the programs that one thread calls in their order, so a second thread calls `learn`.
    It does not wait for the result. The next updates are then queued while the last still run, and
    the learner's core never waits for Python.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._given = jax.device_put(self._given)  # once, and not with each of the many calls
        # Whether to act at random, by `warming_up`.
        self._flags = jax.device_put((np.False_, np.bool_(self._starts_at_random)))

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, Any]]:
        with keeping_freed_memory(), ThreadPoolExecutor(1) as self._learners_thread:
            state, sums = loop.train(self, self._bundled(state), iterations)
        ended, metrics = self._call("report", iterations, state.ended, sums)
        learner = self._bundler.split(state.learner)
        return state.replace(ended=ended, learner=learner), self.by_cell(metrics)

    def warm_up(self, state: TrainState, iterations: int) -> TrainState:
        return loop.warm_up(self, self._bundled(state), iterations).replace(learner=state.learner)

    def _bundled(self, state: TrainState) -> TrainState:
        return state.replace(learner=jax.device_put(self._bundler.join(state.learner)))

    def repeat(self, times: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
        for index in range(times):
            carry = body(index, carry)
        return carry

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: bool) -> TrainState:
        jax.block_until_ready(jax.tree.leaves(learner)[:1])  # so as not to run ever further ahead
        after: TrainState = self._call("collect", self._flags[warming_up], state, learner)
        return after

    def draw(self, state: TrainState) -> Drawn:
        drawn: Drawn = self._call("draw", None, state)
        return drawn

    def learn(self, learner: ArrayTree, drawn: Drawn, sums: Metrics) -> Callable[[], loop.Learned]:
        return self._learners_thread.submit(self._call, "learn", None, drawn, sums, learner).result

    def no_sums(self, learner: ArrayTree, drawn: Drawn) -> Metrics:
        zeros: Metrics = self._no_sums
        return zeros

    def _warmed_up(self, state: TrainState) -> TrainState:
        return self.warm_up(state, self._starter.warmup_iterations)

    def _compile_training(self, like: TrainState) -> None:
        self._bundler, state = Bundler(like.learner), like.replace(learner=None)
        learner, given = jax.eval_shape(self._bundler.join, like.learner), (*self._given, None)

        def learn(*arguments: Any) -> tuple[Bundle, Metrics]:
            learned, sums = self._lift_for_bundle(_learn)(*arguments)
            return self._bundler.join(learned), sums

        draw = jax.jit(self._lift(_draw))
        drawn = draw.eval_shape(*given, state)
        sums = jax.eval_shape(self._lift(_learn), *given, drawn, None, like.learner)[1]
        self._no_sums = jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), sums))
        self._compile("learn", jax.jit(learn), None, drawn, sums, learner)
        self._compile_collecting(state, learner)
        self._compile("draw", draw, None, state, plainly=True)
        self._compile("report", jax.jit(self._lift(_report)), 0, state.ended, sums, hastily=True)

    def _compile_collecting(self, state: TrainState, learner: ArrayTree) -> None:
        options = compiler_options(plainly=True)
        lifted = self._lift_for_bundle(_collect)
        collect = jax.jit(lifted, donate_argnums=3, compiler_options=options)
        lowered = collect.lower(*self._given, self._flags[False], state, learner)
        # If a program calls back, as for C MuJoCo, a call of what `compile` gives spends a
        # millisecond in Python. The jitted function finds the same program, and does not.
        self._compiled["collect"] = in_turn(lambda: lowered.compile() and collect)

    def _lift_for_bundle(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The last argument of `function` is the learner."""

        def opened(*arguments: Any) -> Any:
            return self._lift(function)(*arguments[:-1], self._bundler.split(arguments[-1]))

        return opened


class ScoredOnHost(Programs):
    """Evaluates in an outside env, one cell after another."""

    def _compile_scoring(self, like: TrainState) -> None:
        self._compiled["score"] = finished(None)

    def score(self, weights: Weights, index: int) -> Future[Evaluation]:
        plan, every, results = self._plan, jax.device_get(self.policy(weights)), []
        for at, cell in enumerate(plan.cells):
            policy = jax.tree.map(lambda x, at=at: x[at], every) if plan.is_sweep else every
            key = _evaluation_key(np.uint32(cell.seed), index)
            policy = jax.device_put(policy).replace(explore=plan.explore)
            results.append(plan.trainer.evaluate(key, policy, episodes=plan.eval_episodes))
        # The metrics come from the env's infos, where one cell may have seen what another has not.
        absent = np.full(plan.eval_episodes, np.nan, np.float32)
        names = {name: absent for result in results for name in result.metrics}
        results = [result.replace(metrics=names | result.metrics) for result in results]
        return finished(jax.tree.map(lambda *x: np.stack(x), *results))


class Hosted(ScoredOnHost, Overlapped):
    """Calls an outside env between two programs, and not from within one.

    So a sweep's cells share one set of copies, and an error in the env leaves the state whole:
    `advance` and `warm_up` then return early, and `failure` says why.
    """

    starts_cold = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._stepper = collector_of(plan.trainer).stepper
        self._done = 0  # iterations of the call in flight
        self._waiting: tuple[TrainState, ArrayTree] | None = None  # for the env
        self._steps = plan.trainer.experience.steps

    def _warmed_up(self, state: TrainState) -> TrainState:
        return state

    def repeat(self, times: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
        for index in range(times):
            self._done = index
            carry = body(index, carry)
            if self.failure is not None:
                self.iterations_left = times - index
                break
        return carry

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: bool) -> TrainState:
        for _ in range(self._steps):
            turn, memory = self._call("before", self._flags[warming_up], _acting(state), learner)
            self._waiting = state, learner
            try:
                answer = self._serve(turn.order)
            except HostEnvError as error:
                self.failure = error
                break
            finally:
                self._waiting = None
            state = self._call("after", None, state, turn, answer, memory)
        return state

    def stranded(self) -> tuple[TrainState, int] | None:
        waiting = self._waiting
        return waiting and (waiting[0].replace(learner=self._bundler.split(waiting[1])), self._done)

    def _serve(self, order: Order) -> Answer:
        if not self._plan.is_sweep:
            return self._stepper.serve(order)
        shape = order.action.shape[:2]  # cells, envs
        flat = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), order)
        answer = self._stepper.serve(flat)
        by_cell: Answer = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), answer)
        return by_cell

    def _compile_collecting(self, state: TrainState, learner: ArrayTree) -> None:
        before = jax.jit(self._lift_for_bundle(_before))
        example = self._flags[False], _acting(state), learner
        turn, memory = before.eval_shape(*self._given, *example)
        timestep = state.collector.timestep
        answer = Answer(state.collector.env_state, timestep, timestep.last, {})
        self._compile("before", before, *example, plainly=True)
        after = jax.jit(self._lift(_after), donate_argnums=3)
        self._compile("after", after, None, state, turn, answer, memory, plainly=True)


def _collect(
    trainer: Trainer, _: Array, at_random: Array, state: TrainState, learner: ArrayTree
) -> TrainState:
    state = trainer.collect(state.replace(learner=learner), warming_up=at_random)
    return state.replace(learner=None)


def _draw(trainer: Trainer, _: Array, __: None, state: TrainState) -> Drawn:
    drawn: Drawn = trainer.draw(state)
    return drawn


def _learn(
    trainer: Trainer, _: Array, __: None, drawn: Drawn, sums: Metrics | None, learner: ArrayTree
) -> tuple[ArrayTree, Metrics]:
    learner, metrics = trainer.learn(learner, drawn)
    require_recordable(metrics)
    return learner, metrics if sums is None else optax.tree.add(sums, metrics)


def _report(_: Trainer, __: Array, iterations: Array, ended: Metrics, sums: Metrics) -> Any:
    return report(ended, sums, iterations)


def _acting(state: TrainState) -> TrainState:
    """Every array that a call is spared makes it quicker."""
    return state.replace(replay=None, ended=None, data=None)


def _before(
    trainer: Trainer, _: Array, at_random: Array, state: TrainState, learner: ArrayTree
) -> tuple[Turn, ArrayTree]:
    return before_envs(trainer, state.replace(learner=learner), at_random)


def _after(trainer: Trainer, _: Array, __: None, *arguments: Any) -> TrainState:
    return after_envs(trainer, *arguments)


@jax.jit
def _evaluation_key(seed: Array, index: Array) -> Array:
    return evaluation_key(jax.random.key(seed), index)
