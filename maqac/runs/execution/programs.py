"""A plan's compiled functions, for one run or a sweep, on one device or many.

On the host, every result has a leading axis of cells, which for a plain run is 1.
"""

import concurrent.futures
import copy
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac.defaults import hardware
from maqac.runs.execution import scoring
from maqac.runs.execution.compilation import (
    compiler_options,
    in_background,
    in_turn,
    shun_cache_among_cpu_hosts,
)
from maqac.runs.plan import Plan
from maqac.runs.storage import checkpoints
from maqac.training import sharding
from maqac.training.metrics import require_recordable
from maqac.training.policy import Policy
from maqac.training.state import TrainState, placement
from maqac.training.trainer import Trainer, policy_of, run_or_warm_up, starts_at_random
from maqac_envs.capabilities import HasTables
from maqac_envs.tasks import Task, is_built_in
from maqac_envs.types import ArrayTree
from maqac_rollout import Evaluation, faults

Weights = dict[str, ArrayTree]  # the "learner" and the "normalizer", as the state holds them

_LARGE_STATE = 300e6  # bytes


class _WithTables(NamedTuple):
    """A trainer and its env's large tables, if it has any, which programs take as arguments.

    Arrays that a program closes over become part of its code. The compiler then holds several
    copies of them for each program, which for many recordings costs hundreds of megabytes.
    """

    trainer: Trainer
    tables: ArrayTree

    @classmethod
    def of(cls, trainer: Trainer, *, devices: int) -> "_WithTables":
        """With several `devices` they stay in the code, as every call would copy them to each."""
        inner = getattr(trainer.env, "env", None)
        is_apart = devices == 1 and is_built_in(trainer.env)
        return cls(trainer, inner.tables if is_apart and isinstance(inner, HasTables) else None)

    def joined(self) -> Trainer:
        """The trainer, with an env that reads these tables, which may be traced."""
        if self.tables is None:
            return self.trainer
        task: Any = copy.copy(self.trainer.env)
        task.env = task.env.with_tables(self.tables)
        return self.trainer.replace(env=task)


class Programs:
    """Trains in one compiled loop. `drivers.py` has the other ways."""

    starts_cold = False  # `start` leaves the warm-up to `warm_up`
    failure: Exception | None = None  # of an env on the host, which has cut the last call short
    iterations_left = 0  # of that call

    def __init__(self, plan: Plan) -> None:
        shun_cache_among_cpu_hosts()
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
        # `_trainer` has lost its `initial_policy`, so it cannot tell.
        self._starts_at_random = starts_at_random(trainer)
        self._trainer = trainer.replace(data=None, initial_policy=None)
        # Every program's first arguments, and those of the one that makes the first state.
        self._given: Any = _WithTables.of(self._trainer, devices=plan.devices), self._cells
        self._at_start = _WithTables.of(trainer, devices=plan.devices), self._cells, None
        self._init = jax.jit(self._lift(_first_state), out_shardings=self._layout)
        self._collect = jax.jit(lambda weights: weights, out_shardings=self._whole)
        self._compiled: dict[str, Future[Any]] = {}
        self.scores_on_host = plan.scores_on_host

    def template(self) -> TrainState:
        """The state's shapes, with the devices that hold each part if there are several."""
        state: TrainState = jax.eval_shape(self._init, *self._at_start)
        if self._layout is not None:
            layout = jax.tree.broadcast(self._layout, state)
            state = jax.tree.map(lambda x, where: x.update(sharding=where), state, layout)
        return state

    def start(self, checkpoint: Path | None) -> TrainState:
        """The first state, or the one in `checkpoint`, while the programs compile."""
        like = self.template()
        if checkpoint is None:
            first = self._init.lower(*self._at_start)
            compiled = self._begin_compiling(first, hastily=True)
        self._compile_training(like)
        self._compile_scoring(like)
        if sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(like)) > _LARGE_STATE:
            self.wait()  # or its memory would come on top of the compiler's
        if checkpoint is not None:
            return checkpoints.restore(checkpoint, like)
        return self._warmed_up(compiled.result()(*self._at_start))

    def warm_up(self, state: TrainState, iterations: int) -> TrainState:
        """Make this many of the warm-up's iterations, for programs that start cold."""
        raise NotImplementedError

    def stranded(self) -> tuple[TrainState, int] | None:
        """While training waits for an outside env: its state, and the call's finished iterations.

        Another thread may ask, in order to save what a hanging env would lose.
        """
        return None

    def wait(self, *names: str) -> None:
        """Until these programs, or all, are compiled, so that no timing includes a compilation."""
        concurrent.futures.wait([self._compiled[name] for name in names or self._compiled])

    def advance(self, state: TrainState, iterations: int) -> tuple[TrainState, dict[str, Any]]:
        """Train; `state` is donated."""
        state, metrics = self._call("advance", (iterations, False, False), state)
        return state, self.by_cell(metrics)

    def _warmed_up(self, state: TrainState) -> TrainState:
        if iterations := self._starter.warmup_iterations:
            state, _ = self._call("advance", (iterations, True, self._starts_at_random), state)
        return state

    def _compile_training(self, like: TrainState) -> None:
        layouts = None if self._layout is None else (self._layout, self._whole)
        advance = jax.jit(self._lift(_advance), donate_argnums=3, out_shardings=layouts)
        self._compile("advance", advance, (0, False, False), like)

    def _compile_scoring(self, like: TrainState) -> None:
        episodes, own = self._plan.eval_episodes, self._trainer.env
        env = scoring.on_c_engine(own) if self.scores_on_host else own

        def score(trainer: Trainer, key: Array, index: Array, weights: Weights) -> Evaluation:
            key = evaluation_key(key, index)
            policy, held_out = _policy(trainer, weights), self._plan.held_out
            policy = policy.replace(explore=self._plan.explore)
            trainer = trainer if env is own else trainer.replace(env=env)
            found = trainer.evaluate(key, policy, episodes=episodes)
            more = {} if held_out is None else held_out.metrics(key, policy)
            return found.replace(metrics=found.metrics | more)

        if self.scores_on_host:
            cpu = jax.sharding.SingleDeviceSharding(hardware.host_device())
            scorer = jax.jit(self._lift(score, shared_out=False), in_shardings=cpu)
        else:  # each process of one run plays its policy on a device of its own
            layout = self._whole if self._plan.is_sweep else None
            scorer = jax.jit(self._lift(score), out_shardings=layout)
        weights = {"learner": like.learner, "normalizer": like.normalizer}
        on_host = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), weights)
        engine = env.options.get("engine") if isinstance(env, Task) else None
        # Evaluations are a small part of a run, and those on the C engine only wait for it.
        self._compile("score", scorer, 0, on_host, hastily=engine == "c", plainly=True)

    def _compile(self, name: str, function: Any, *example: Any, **haste: bool) -> None:
        lowered = function.lower(*self._given, *example)
        self._compiled[name] = self._begin_compiling(lowered, **haste)

    def _begin_compiling(self, lowered: jax.stages.Lowered, **haste: bool) -> Future[Any]:
        options = compiler_options(**haste, deterministic=self._plan.deterministic)
        return in_turn(lambda: lowered.compile(options))

    def _call(self, name: str, *arguments: Any) -> Any:
        return self._compiled[name].result()(*self._given, *arguments)

    def weights(self, state: TrainState) -> Weights:
        """A copy on the host."""
        weights = {"learner": state.learner, "normalizer": state.normalizer}
        weights = weights if self._whole is None else self._collect(weights)
        copied: Weights = jax.tree.map(_host_copy, weights)
        return copied

    def env_faults(self, state: TrainState) -> list[str | None]:
        """For each cell, what its env did wrong, if anything."""
        noted = state.collector.fault
        noted = noted if self._whole is None else self._collect(noted)
        return [faults.blame(each) for each in self.by_cell(noted)]

    def score(self, weights: Weights, index: int) -> Future[Evaluation]:
        """The run's evaluation number `index`: finished, or else playing on the host."""
        program, arguments = self._compiled["score"].result(), (*self._given, index, weights)
        if self.scores_on_host:  # placed by this thread, which may have its own x64 mode
            arguments = jax.device_put(arguments, hardware.host_device())
            return in_background(lambda: self.by_cell(program(*arguments)))
        return finished(self.by_cell(program(*arguments)))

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

    def _lift(self, function: Callable[..., Any], *, shared_out: bool = True) -> Callable[..., Any]:
        """From `function(trainer, key, shared, *own)` for one cell to one for all of them.

        The cells are `shared_out` over the run's devices, or else all on one.
        """

        def lifted(given: _WithTables, cells: Any, shared: Any, *own: ArrayTree) -> Any:
            trainer = given.joined()

            def one(cell: Any, *own: ArrayTree) -> Any:
                seed, values = cell
                tuned = trainer.replace(algorithm=trainer.algorithm.replace(**values))
                return function(tuned, jax.random.key(seed), shared, *own)

            if not self._plan.is_sweep:
                return one(cells, *own)
            every = jax.vmap(one)
            if shared_out and self._whole is not None:
                every = sharding.on_each(self._devices, every)
            return every(cells, *own)

        return lifted


def evaluation_key(key: Array, index: Array) -> Array:
    """A stream of its own, far from the indices that `split` uses for training's keys."""
    return jax.random.fold_in(jax.random.fold_in(key, 2**31 - 1), index)


def finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _first_state(trainer: Trainer, key: Array, _: None) -> TrainState:
    return trainer.start(key)


def _advance(trainer: Trainer, _: Array, phase: tuple[Array, ...], state: TrainState) -> Any:
    state, metrics = run_or_warm_up(trainer, state, *phase)
    require_recordable(metrics)
    return state, metrics


def _policy(trainer: Trainer, weights: Weights) -> Policy:
    return policy_of(trainer, **weights)


def _host_copy(x: Array) -> Any:
    """On a CPU, a mere view would keep the next call from reusing the buffer."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(jnp.array(jax.random.key_data(x)))
    return np.array(x)
