"""The order of training: the one warm-up and the one loop, over steps that a driver supplies.

The driver of `Trainer.run` traces them into one program. Those of `maqac train` on a CPU call
them as programs of their own, on two threads.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from jax import Array

from maqac.training.metrics import Metrics
from maqac.training.state import Drawn, TrainState
from maqac_envs.types import ArrayTree

Carry = TypeVar("Carry")
Learned = tuple[ArrayTree, Metrics]


class Driver(Protocol):
    """Its `state` has no learner, which travels beside it, as the two halves own one each."""

    def repeat(self, times: Any, body: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
        """As `jax.lax.fori_loop` from 0."""

    def collect(self, state: TrainState, learner: ArrayTree, warming_up: bool) -> TrainState:
        """`Trainer.collect`."""

    def draw(self, state: TrainState) -> Drawn:
        """`Trainer.draw`."""

    def learn(self, learner: ArrayTree, drawn: Drawn, sums: Metrics) -> Callable[[], Learned]:
        """Begin `Trainer.learn`, adding its metrics to `sums`. The result waits for it."""

    def no_sums(self, learner: ArrayTree, drawn: Drawn) -> Metrics:
        """A zero for each of the learner's metrics."""


def warm_up(driver: Driver, state: TrainState, iterations: int) -> TrainState:
    if not iterations:
        return state
    learner = state.learner
    state = driver.repeat(
        iterations,
        lambda _, state: driver.collect(state, learner, True),
        state.replace(learner=None),
    )
    return state.replace(learner=learner)


def train(driver: Driver, state: TrainState, iterations: int | Array) -> tuple[TrainState, Metrics]:
    """The state after `iterations`, and the sums of the learner's metrics over them.

    Learning and collecting both start from what the iteration before has left, so neither waits
    for the other, and the result does not depend on which ends first.
    """

    def iterate(index: Any, carry: Any) -> Any:
        state, drawn, learner, sums = carry
        learned = driver.learn(learner, drawn, sums)
        state = driver.collect(state, learner, False)
        if (index + 1 < iterations) is not False:  # a traced loop cannot skip its last draw
            drawn = driver.draw(state)
        return state, drawn, *learned()

    learner, state = state.learner, state.replace(learner=None)
    drawn = driver.draw(state)
    carry = state, drawn, learner, driver.no_sums(learner, drawn)
    state, _, learner, sums = driver.repeat(iterations, iterate, carry)
    return state.replace(learner=learner), sums
