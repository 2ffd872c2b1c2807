"""On a CPU, collect on one thread while learning on another.

XLA shares a program among cores one operation at a time, which gains nothing for operations as
small as these. An iteration's two halves are independent, so they run as programs of their own and
give what `Trainer.run` gives, whichever finishes first.
"""

import concurrent.futures
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from maqac.runs.execution.programs import Programs
from maqac.runs.plan import Plan
from maqac.training.metrics import Metrics, report
from maqac.training.trainer import Drawn, Trainer, TrainState
from maqac_envs.types import ArrayTree


def make_programs(plan: Plan) -> Programs:
    is_one_cpu = jax.default_backend() == "cpu" and plan.devices == 1
    return (Overlapped if is_one_cpu and not plan.trainer.algorithm._offline else Programs)(plan)


class Overlapped(Programs):
    _is_first_state_cheap = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._given = jax.device_put(self._given)  # once, and not with each of the many calls
        self._flags = jax.device_put((np.False_, np.True_))

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, Any]]:
        learner, state = state.learner, state.replace(learner=None)
        sums = self._no_sums

        def learn(*arguments: Any) -> Any:
            return jax.block_until_ready(self._call("learn", None, *arguments))

        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            drawn = self._call("draw", None, state)
            for remaining in reversed(range(iterations)):
                learned = pool.submit(learn, learner, drawn, sums)
                state = self._call("collect", self._flags[False], state, learner)
                if remaining:
                    drawn = self._call("draw", None, state)
                learner, sums = learned.result()
        ended, metrics = self._call("report", iterations, state.ended, sums)
        return state.replace(learner=learner, ended=ended), self.by_cell(metrics)

    @staticmethod
    def _first_state(trainer: Trainer, key: Array, _: None) -> TrainState:
        state: TrainState = trainer._ready()._fresh(key)
        return state

    def _warmed_up(self, state: TrainState) -> TrainState:
        learner, state = state.learner, state.replace(learner=None)
        at_random = self._flags[self._starter.initial_policy is None]
        for _ in range(self._starter.warmup_iterations):
            state = self._call("collect", at_random, state, learner)
        return state.replace(learner=learner)

    def _compile_training(self, like: TrainState) -> None:
        learner, state = like.learner, like.replace(learner=None)
        given = *self._given, None
        draw, learn = jax.jit(self._lift(_draw)), self._lift(_learn)
        drawn = draw.eval_shape(*given, state)
        sums = jax.eval_shape(learn, *given, learner, drawn, None)[1]
        self._no_sums = jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), sums))
        self._compile("learn", jax.jit(learn), None, learner, drawn, sums)
        collect = jax.jit(self._lift(_collect), donate_argnums=3)
        self._compile("collect", collect, self._flags[False], state, learner)
        self._compile("draw", draw, None, state)
        self._compile("report", jax.jit(self._lift(_report)), 0, state.ended, sums)


def _collect(
    trainer: Trainer, _: Array, at_random: Array, state: TrainState, learner: ArrayTree
) -> TrainState:
    return trainer._collect(state.replace(learner=learner), at_random).replace(learner=None)


def _draw(trainer: Trainer, _: Array, __: None, state: TrainState) -> Drawn:
    drawn: Drawn = trainer._draw(state)
    return drawn


def _learn(
    trainer: Trainer, _: Array, __: None, learner: ArrayTree, drawn: Drawn, sums: Metrics | None
) -> tuple[ArrayTree, Metrics]:
    learner, metrics = trainer._learn(learner, drawn)
    return learner, metrics if sums is None else optax.tree.add(sums, metrics)


def _report(_: Trainer, __: Array, iterations: Array, ended: Metrics, sums: Metrics) -> Any:
    return report(ended, sums, iterations)
