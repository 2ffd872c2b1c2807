"""A plan's compiled functions, for one run or a sweep, on one device or many.

On the host, every result has a leading axis of cells, which for a plain run is 1.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac import sharding
from maqac.policy import Policy
from maqac.runs.plan import Plan
from maqac.trainer import Trainer, TrainState, input_views, placement
from maqac_envs.types import ArrayTree
from maqac_rollout import Evaluation, evaluate

Weights = dict[str, ArrayTree]  # the "learner" and the "normalizer", as the state holds them


class Programs:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._devices = plan, jax.devices()[: plan.devices]
        trainer, cells = jax.device_get(plan.trainer), plan.cells
        self._cells: Any = np.uint32(plan.seed), {}
        if plan.is_sweep:
            values = {name: np.array([c.values[name] for c in cells]) for name in plan.sweep}
            self._cells = np.array([cell.seed for cell in cells], np.uint32), values
        self._whole = self._layout = None
        if plan.devices > 1:
            self._whole = sharding.replicated(self._devices)
            trainer = trainer if plan.is_sweep else trainer.replace(devices=self._devices)
            self._layout = sharding.split(self._devices) if plan.is_sweep else placement(trainer)
        self._starter = trainer
        self._trainer = trainer.replace(data=None, initial_policy=None)
        self._init = jax.jit(self._lift(_init), out_shardings=self._layout)
        self._collect = jax.jit(lambda weights: weights, out_shardings=self._whole)

    def init(self) -> TrainState:
        state: TrainState = self._init(self._starter, self._cells, None)
        return state

    def template(self) -> TrainState:
        """The state's shapes, with the devices that hold each part if there are several."""
        state: TrainState = jax.eval_shape(self._init, self._starter, self._cells, None)
        if self._layout is not None:
            layout = jax.tree.broadcast(self._layout, state)
            state = jax.tree.map(lambda x, where: x.update(sharding=where), state, layout)
        return state

    def compile(self, state: TrainState) -> None:
        """Done ahead, so that no timing includes a compilation."""
        episodes = self._plan.eval_episodes

        def score(trainer: Trainer, key: Array, index: Array, weights: Weights) -> Evaluation:
            # A stream of its own, far from the indices that `split` uses for training's keys.
            key = jax.random.fold_in(jax.random.fold_in(key, 2**31 - 1), index)
            return evaluate(key, trainer.env, _policy(trainer, weights), episodes=episodes)

        given = self._trainer, self._cells, 0
        layouts = None if self._layout is None else (self._layout, self._whole)
        advance = jax.jit(self._lift(_advance), donate_argnums=3, out_shardings=layouts)
        self._advance = advance.lower(*given, state).compile()
        # Each process of one run plays its policy on a device of its own.
        scores = self._whole if self._plan.is_sweep else None
        scorer = jax.jit(self._lift(score), out_shardings=scores)
        self._score = scorer.lower(*given, self.weights(state)).compile()

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, Any]]:
        """Train; `state` is donated."""
        state, metrics = self._advance(self._trainer, self._cells, iterations, state)
        return state, self.by_cell(metrics)

    def weights(self, state: TrainState) -> Weights:
        """A copy on the host."""
        weights = {"learner": state.learner, "normalizer": state.normalizer}
        weights = weights if self._whole is None else self._collect(weights)
        copied: Weights = jax.tree.map(_host_copy, weights)
        return copied

    def score(self, weights: Weights, index: int) -> Evaluation:
        """The run's evaluation number `index`."""
        scores: Evaluation = self.by_cell(self._score(self._trainer, self._cells, index, weights))
        return scores

    def policy(self, weights: Weights) -> Policy:
        """For a sweep, every leaf has the axis of cells."""
        trainer, count = self._trainer, len(self._plan.cells)
        if self._plan.is_sweep:
            each = jax.tree.map(lambda x: np.stack([x] * count), trainer.algorithm)
            trainer = trainer.replace(algorithm=each.replace(**self._cells[1]))
        return _policy(trainer, jax.device_put(weights))

    def by_cell(self, tree: ArrayTree) -> Any:
        tree = jax.device_get(tree)
        return tree if self._plan.is_sweep else jax.tree.map(lambda x: x[None], tree)

    def _lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """From `function(trainer, key, shared, *own)` for one cell to one for all of them."""

        def lifted(trainer: Trainer, cells: Any, shared: Any, *own: ArrayTree) -> Any:
            def one(cell: Any, *own: ArrayTree) -> Any:
                seed, values = cell
                tuned = trainer.replace(algorithm=trainer.algorithm.replace(**values))
                return function(tuned, jax.random.key(seed), shared, *own)

            if not self._plan.is_sweep:
                return one(cells, *own)
            every = jax.vmap(one)
            return (every if self._whole is None else sharding.on_each(self._devices, every))(
                cells, *own
            )

        return lifted


def _init(trainer: Trainer, key: Array, _: None) -> TrainState:
    return trainer.init(key)


def _advance(trainer: Trainer, _: Array, iterations: Array, state: TrainState) -> Any:
    return trainer.run(state, iterations)


def _policy(trainer: Trainer, weights: Weights) -> Policy:
    return Policy(trainer.algorithm, **weights, views=input_views(trainer))


def _host_copy(x: Array) -> Any:
    """On a CPU, a mere view would keep the next call from reusing the buffer."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(jnp.array(jax.random.key_data(x)))
    return np.array(x)
