"""The programs of a run whose env steps on the host.

The env is called between two programs, and not from within one. So an error in it leaves the
state whole, and a sweep's cells share one set of copies. The results are those of `Trainer.run`.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax import Array

from maqac.runs.execution.programs import Programs, Weights, evaluation_key
from maqac.runs.execution.two_threads import Overlapped
from maqac.runs.plan import Plan
from maqac.training import loop
from maqac.training.state import TrainState
from maqac.training.trainer import Trainer, after_host, before_host
from maqac_envs.hosted.env import HostEnv, host_of
from maqac_envs.hosted.errors import HostEnvError
from maqac_envs.hosted.lanes import Answer, Order
from maqac_envs.types import ArrayTree
from maqac_rollout import Evaluation, evaluate
from maqac_rollout.collection import COLLECTING, Turn


class ScoredOnHost(Programs):
    """Evaluates one cell after another."""

    def _compile_scoring(self, like: TrainState) -> None:
        self._compiled["score"] = _finished(None)

    def score(self, weights: Weights, index: int) -> Future[Evaluation]:
        plan, every, results = self._plan, jax.device_get(self.policy(weights)), []
        for at, cell in enumerate(plan.cells):
            policy = jax.tree.map(lambda x, at=at: x[at], every) if plan.is_sweep else every
            key = _evaluation_key(np.uint32(cell.seed), index)
            env, policy = plan.trainer.env, jax.device_put(policy)
            results.append(evaluate(key, env, policy, episodes=plan.eval_episodes))
        return _finished(jax.tree.map(lambda *x: np.stack(x), *results))


class Hosted(ScoredOnHost, Overlapped):
    """When the env fails, `advance` and `warm_up` return early, and `failure` says why."""

    starts_cold = True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._host: HostEnv = host_of(plan.trainer.env)  # type: ignore[assignment]
        self._lanes = (*([len(plan.cells)] if plan.is_sweep else []), plan.trainer.num_envs)
        self._steps = plan.trainer.experience.steps

    def warm_up(self, state: TrainState, iterations: int) -> TrainState:
        return loop.warm_up(self, state, iterations)

    def _warmed_up(self, state: TrainState) -> TrainState:
        return state

    def repeat(self, times: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
        for index in range(times):
            carry = body(index, carry)
            if self.failure is not None:
                self.iterations_left = times - index
                break
        return carry

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: bool) -> TrainState:
        for _ in range(self._steps):
            turn, memory = self._call("before", self._flags[warming_up], _acting(state), learner)
            try:
                answer = self._exchange(turn.order)
            except HostEnvError as error:
                self.failure = error
                break
            state = self._call("after", None, state, turn, answer, memory)
        return state

    def _exchange(self, order: Order) -> Answer:
        if not self._plan.is_sweep:
            return self._host.exchange(COLLECTING, order)
        flat = Order(*(np.asarray(x).reshape(-1, *x.shape[2:]) for x in order))
        return self._by_lane(self._host.exchange(COLLECTING, flat))

    def _by_lane(self, answer: Answer) -> Answer:
        shaped: Answer = jax.tree.map(lambda x: x.reshape(*self._lanes, *x.shape[1:]), answer)
        return shaped

    def _compile_collecting(self, state: TrainState, learner: ArrayTree) -> None:
        before, example = (
            jax.jit(self._lift(_before)),
            (self._flags[False], _acting(state), learner),
        )
        turn, memory = before.eval_shape(*self._given, *example)
        answer = self._by_lane(self._host.blueprint.blank(int(np.prod(self._lanes))))
        self._compile("before", before, *example)
        after = jax.jit(self._lift(_after), donate_argnums=3)
        self._compile("after", after, None, state, turn, answer, memory)


def _acting(state: TrainState) -> TrainState:
    """Every array that a call is spared makes it quicker."""
    return state.replace(replay=None, ended=None, data=None)


def _before(
    trainer: Trainer, _: Array, at_random: Array, state: TrainState, learner: ArrayTree
) -> tuple[Turn, ArrayTree]:
    turn = before_host(trainer, state.replace(learner=learner), at_random)
    return turn, trainer.algorithm.initial_memory(learner)


def _after(trainer: Trainer, _: Array, __: None, *arguments: Any) -> TrainState:
    return after_host(trainer, *arguments)


@jax.jit
def _evaluation_key(seed: Array, index: Array) -> Array:
    return evaluation_key(jax.random.key(seed), index)


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future
