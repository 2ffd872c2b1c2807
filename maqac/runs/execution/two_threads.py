"""On a CPU, collect on one thread while learning on another.

XLA shares a program among cores one operation at a time, which gains nothing for operations as
small as these. An iteration's two halves are independent, so they run as programs of their own and
give what `Trainer.run` gives, whichever finishes first.
"""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from maqac.runs.execution.programs import Programs
from maqac.runs.plan import Plan
from maqac.training import loop
from maqac.training.metrics import Metrics, report, require_recordable
from maqac.training.state import Drawn, TrainState
from maqac.training.trainer import Trainer, starts_at_random
from maqac_envs.types import ArrayTree


class Overlapped(Programs):
    """Also the `loop.Driver` that calls its programs."""

    _is_first_state_cheap = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._given = jax.device_put(self._given)  # once, and not with each of the many calls
        # By `warming_up`. The programs' trainer has lost its `initial_policy`, so this decides.
        self._flags = jax.device_put((np.False_, np.bool_(starts_at_random(self._starter))))

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, Any]]:
        with concurrent.futures.ThreadPoolExecutor(1) as self._learners_thread:
            state, sums = loop.train(self, state, iterations)
        ended, metrics = self._call("report", iterations, state.ended, sums)
        return state.replace(ended=ended), self.by_cell(metrics)

    def repeat(self, times: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
        for index in range(times):
            carry = body(index, carry)
        return carry

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: bool) -> TrainState:
        after: TrainState = self._call("collect", self._flags[warming_up], state, learner)
        return after

    def draw(self, state: TrainState) -> Drawn:
        drawn: Drawn = self._call("draw", None, state)
        return drawn

    def learn(self, learner: ArrayTree, drawn: Drawn, sums: Metrics) -> Callable[[], loop.Learned]:
        return self._learners_thread.submit(
            lambda: jax.block_until_ready(self._call("learn", None, learner, drawn, sums))
        ).result

    def no_sums(self, learner: ArrayTree, drawn: Drawn) -> Metrics:
        zeros: Metrics = self._no_sums
        return zeros

    @staticmethod
    def _first_state(trainer: Trainer, key: Array, _: None) -> TrainState:
        return trainer.start(key)

    def _warmed_up(self, state: TrainState) -> TrainState:
        return loop.warm_up(self, state, self._starter.warmup_iterations)

    def _compile_training(self, like: TrainState) -> None:
        learner, state = like.learner, like.replace(learner=None)
        given = *self._given, None
        draw, learn = jax.jit(self._lift(_draw)), self._lift(_learn)
        drawn = draw.eval_shape(*given, state)
        sums = jax.eval_shape(learn, *given, learner, drawn, None)[1]
        self._no_sums = jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), sums))
        self._compile("learn", jax.jit(learn), None, learner, drawn, sums)
        self._compile_collecting(state, learner)
        self._compile("draw", draw, None, state)
        self._compile("report", jax.jit(self._lift(_report)), 0, state.ended, sums)

    def _compile_collecting(self, state: TrainState, learner: ArrayTree) -> None:
        collect = jax.jit(self._lift(_collect), donate_argnums=3)
        self._compile("collect", collect, self._flags[False], state, learner)


def _collect(
    trainer: Trainer, _: Array, at_random: Array, state: TrainState, learner: ArrayTree
) -> TrainState:
    state = trainer.collect(state.replace(learner=learner), warming_up=at_random)
    return state.replace(learner=None)


def _draw(trainer: Trainer, _: Array, __: None, state: TrainState) -> Drawn:
    drawn: Drawn = trainer.draw(state)
    return drawn


def _learn(
    trainer: Trainer, _: Array, __: None, learner: ArrayTree, drawn: Drawn, sums: Metrics | None
) -> tuple[ArrayTree, Metrics]:
    learner, metrics = trainer.learn(learner, drawn)
    require_recordable(metrics)
    return learner, metrics if sums is None else optax.tree.add(sums, metrics)


def _report(_: Trainer, __: Array, iterations: Array, ended: Metrics, sums: Metrics) -> Any:
    return report(ended, sums, iterations)
