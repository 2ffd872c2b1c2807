"""The host loop: compiled chunks of training, with evaluations and checkpoints in between."""

import contextlib
import dataclasses
import math
import os
import time
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array

from maqac.algorithms import Algorithm
from maqac.policy import Policy
from maqac.runs.folder import RunFolder
from maqac.runs.interrupts import deferred_signals
from maqac.runs.plan import Plan, make_plan
from maqac.runs.progress import Progress
from maqac.runs.summaries import summarize_chunks, summarize_evaluation
from maqac.trainer import EPISODE_MEANS, Metrics, Trainer, steps_per_iteration
from maqac.tuned import DEFAULT_ALGORITHM
from maqac_envs import Env
from maqac_rollout import Evaluation, Row, evaluate

# Iterations per compiled call. Results do not depend on it; the delay of Ctrl-C does.
_CHUNK = 32
_SECONDS_TO_EXIT = 1.5
_RECORDED_AS = {"return_mean": "return", "length_mean": "length"}


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """How a run ended."""

    run_dir: Path
    policy: Policy
    steps: int
    eval_return: float  # the mean over the last evaluation's episodes


def train(
    env: str | Env | None = None,
    algorithm: str | Algorithm = DEFAULT_ALGORITHM,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    engine: str = "auto",
    out: str | os.PathLike[str] | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    progress: bool = True,
    data: str | os.PathLike[str] | Row | None = None,
    init: str | os.PathLike[str] | Policy | None = None,
    **settings: Any,
) -> TrainResult:
    """Train one seed and write its run folder. This is `maqac train`.

    Args:
        env: a task id, or an env with `spec.max_steps` set. By default the task that `data` or
            `init` came from, or else "mamujoco-halfcheetah-2x3".
        algorithm: a name, or an instance, whose settings stay as they are, untuned.
        steps: stop after this many env steps, rounded up to a multiple of `num_envs`. For BC,
            which steps no env, it counts updates: 20,000 with neither limit.
        minutes: return after this much wall time, compilation included. With neither limit, 5.
        seed: decides every random draw.
        engine: the physics engine for a task id.
        out: the run folder; by default a new one under `runs/`.
        eval_every: env steps between evaluations and checkpoints. By default 100,000, or a tenth
            of `steps` if that is less, down to 10,000.
        eval_episodes: episodes per evaluation. By default 10, or 256 of up to 200 steps.
        progress: whether to print.
        data: a dataset's folder, or rows. BC clones it, and other learners start their replay
            with it.
        init: a run folder or a policy, whose actor the learner starts from.
        **settings: any setting of `Trainer` or of the algorithm, by name. The others take the
            values that `make_trainer` gives them.

    Raises:
        ValueError: for a mistake in the arguments, before anything is compiled or written.
        FloatingPointError: if a loss is not finite. The last good checkpoint stays.
    """
    started = time.monotonic()
    plan = make_plan(
        env,
        algorithm,
        steps=steps,
        minutes=minutes,
        seed=seed,
        engine=engine,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        overrides=settings,
        data=data,
        init=init,
    )
    return execute(plan, RunFolder(plan, out), started=started, progress=progress)


def execute(plan: Plan, folder: RunFolder, *, started: float, progress: bool) -> TrainResult:
    """Carry out `plan`, whose clock began at the `time.monotonic()` reading `started`."""
    with contextlib.ExitStack() as stack:
        stack.callback(folder.release_if_unused)
        display = stack.enter_context(Progress(enabled=progress))
        display.say(f"Training {folder.title}, into {folder.path}")
        loop = _Loop(plan, folder, display, started)
        with deferred_signals() as signals:
            loop.run(signals)
    policy = plan.trainer.policy(loop.state)
    return TrainResult(folder.path, policy, loop.steps, folder.records[-1]["eval_return"])


class _Loop:
    """A run in flight. Steps are counted here, on the host, as int32 ends at 2.1 billion."""

    def __init__(self, plan: Plan, folder: RunFolder, display: Progress, started: float) -> None:
        self.plan, self.folder, self.display, self.started = plan, folder, display, started
        trainer = plan.trainer
        key = jax.random.key(plan.seed)
        self.state = trainer.init(key)
        self.stride = steps_per_iteration(trainer)
        self.steps = self.warmup_steps = trainer.warmup_iterations * self.stride
        self.chunks: list[tuple[int, Metrics]] = []  # since the last evaluation
        self.training_seconds = self.recording_seconds = 0.0

        def score(policy: Policy, index: Array) -> Evaluation:
            # A stream of its own, far from the indices that `split` uses for training's keys.
            eval_key = jax.random.fold_in(jax.random.fold_in(key, 2**31 - 1), index)
            return evaluate(eval_key, trainer.env, policy, episodes=plan.eval_episodes)

        # Compiled ahead, so that no timing below includes a compilation.
        self.advance = (
            jax.jit(Trainer.run, donate_argnums=1).lower(trainer, self.state, 1).compile()
        )
        self.score = jax.jit(score).lower(trainer.policy(self.state), 0).compile()

    def run(self, signals: list[int]) -> None:
        every = self.plan.eval_every
        self._record()
        while not signals and (iterations := self._next_chunk()):
            before = self.steps
            self._train(iterations)
            if self.steps // every > before // every:
                self._record()
        if self.chunks:
            self._record()
        self._show(final=True, finished=not signals)
        if signals:
            self.display.say(f"Stopped early; saved step {self.steps:,} in {self.folder.path}")

    def _next_chunk(self) -> int:
        """Iterations to go before the loop must look up again; 0 when the run is over."""
        plan = self.plan
        steps = min(_CHUNK * self.stride, plan.eval_every - self.steps % plan.eval_every)
        if plan.steps is not None:
            steps = min(steps, plan.steps - self.steps)
        if not self.training_seconds:
            steps = 1  # to learn the speed
        elif plan.minutes is not None:
            reserve = 1.25 * self.recording_seconds + _SECONDS_TO_EXIT
            seconds = 60 * plan.minutes - self._elapsed() - reserve
            steps = min(steps, int(seconds * self._rate()))
        return max(math.ceil(steps / self.stride), 0)

    def _train(self, iterations: int) -> None:
        start = time.monotonic()
        self.state, metrics = self.advance(self.plan.trainer, self.state, iterations)
        metrics = jax.device_get(metrics)
        self.training_seconds += time.monotonic() - start
        self.steps += iterations * self.stride
        self.chunks.append((iterations, metrics))
        broken = [k for k, v in metrics.items() if k not in EPISODE_MEANS and not np.isfinite(v)]
        if broken:
            self._fail(", ".join(broken))
        if self.steps > self.warmup_steps + self.stride:  # one call gives no rate
            self._show()

    def _record(self) -> None:
        start = time.monotonic()
        policy = self.plan.trainer.policy(self.state)
        saved = jax.device_get({"learner": policy.learner, "normalizer": policy.normalizer})
        for name, tree in saved.items():  # an update can break these after a finite loss
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
                self._fail(f"the {name}'s state")
        scores = summarize_evaluation(self.score(policy, len(self.folder.records)))
        record = {
            "seed": int(self.plan.seed),
            "step": int(self.steps),
            "wall_time": round(self._elapsed(), 3),
            **{f"eval_{_RECORDED_AS.get(name, name)}": value for name, value in scores.items()},
            **summarize_chunks(self.chunks),
        }
        self.folder.record(record, saved)
        self.chunks = []
        self.recording_seconds = time.monotonic() - start

    def _fail(self, what: str) -> NoReturn:
        kept = "no checkpoint was written"
        if self.folder.records:
            step = self.folder.records[-1]["step"]
            kept = f"{self.folder.path} keeps the checkpoint of step {step:,}"
        raise FloatingPointError(
            f"{what} became non-finite by step {self.steps:,}; {kept}. "
            "Lower the learning rates, or test your env with maqac.envs.check"
        )

    def _show(self, *, final: bool = False, finished: bool = False) -> None:
        by_steps = self.steps / (self.plan.steps or math.inf)
        by_time = self._elapsed() / 60 / (self.plan.minutes or math.inf)
        self.display.show(
            fraction=1 if finished else min(max(by_steps, by_time), 1),
            steps=self.steps,
            rate=self._rate(),
            record=self.folder.records[-1],
            news=final,
        )

    def _elapsed(self) -> float:
        return time.monotonic() - self.started

    def _rate(self) -> float:
        return (self.steps - self.warmup_steps) / (self.training_seconds or math.inf)
