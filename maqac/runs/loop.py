"""The host loop: compiled chunks of training, with evaluations and checkpoints in between.

Where a chunk ends depends on the step count alone, unless time runs out. A resumed run therefore
sums its metrics in the same order as one that never stopped.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maqac.metrics import EPISODE_MEANS
from maqac.runs import checkpoints, hosts
from maqac.runs.folder import RunFolder
from maqac.runs.overlap import make_programs
from maqac.runs.plan import Plan
from maqac.runs.position import Position, Record
from maqac.runs.programs import Weights
from maqac.runs.progress import Progress
from maqac.runs.summaries import summarize_chunks, summarize_evaluation
from maqac.trainer import steps_per_iteration

# Iterations per compiled call. Weights do not depend on it; the delay of Ctrl-C does.
_CHUNK = 32
_SECONDS_TO_EXIT = 2.0  # the last curve included
_RECORDED_AS = {"return_mean": "return", "length_mean": "length"}

Listener = Callable[[Record], Any]


class Loop:
    """A run in flight, from the start or else from the checkpoint at `position`."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        position: Position | None,
        *,
        display: Progress,
        listeners: Sequence[Listener],
        started: float,
    ) -> None:
        self.plan, self.folder, self.display, self.listeners = plan, folder, display, listeners
        self.programs, self.stride = make_programs(plan), steps_per_iteration(plan.trainer)
        self.warmup_steps = plan.trainer.warmup_iterations * self.stride
        if position is None:
            self.state, self.saved_step = self.programs.start(None), None
            position = Position(self.warmup_steps, failed=[None] * len(plan.cells))
        else:
            path, self.saved_step = checkpoints.latest(folder.path), position.steps
            self.state = self.programs.start(path)
            position.reached = None
            folder.set_limits(plan)
            folder.tidy(checkpoints_to_keep=2)
            folder.write_metrics(position.records)  # later lines will be made again
        self.position, self.first_step = position, position.steps
        self.started = started - position.wall_time
        self.training_seconds = self.scoring_seconds = self.saving_seconds = 0.0
        self.is_interrupted = False

    def run(self, signals: list[int]) -> None:
        """Train up to the plan's limit, or until `signals` gets an entry."""
        plan, position = self.plan, self.position
        if self.saved_step is None:
            self.programs.wait("score")
            self._evaluate()
            self._save()
        self.programs.wait()
        iterations = self._agree(signals)
        while iterations:
            before = position.steps
            self._train(iterations)
            if position.steps // plan.eval_every > before // plan.eval_every:
                self._evaluate()
                self._draw()
            iterations = self._agree(signals)
            is_due = position.steps // plan.checkpoint_every > before // plan.checkpoint_every
            if iterations and is_due:
                self._save()
        if self.is_interrupted:  # first, and without the line below, which a resumed run drops
            self._save()
        if position.chunks:
            self._evaluate()
        self._draw()
        if not self.is_interrupted:
            position.reached = [plan.steps, plan.minutes]
            self._save()
        self.folder.tidy(checkpoints_to_keep=1)
        self._show(final=True)
        if self.is_interrupted:
            self.display.say(f"Stopped early; saved step {position.steps:,} in {self.folder.path}")

    def _agree(self, signals: list[int]) -> int:
        """The iterations of the next chunk, the same on every process; 0 to stop."""
        wishes, stops = hosts.gather(self._next_chunk(), len(signals))
        self.is_interrupted = any(stops) and min(wishes) > 0
        return 0 if self.is_interrupted else min(wishes)

    def _next_chunk(self) -> int:
        plan, done = self.plan, self.position.steps
        periods = _CHUNK * self.stride, plan.eval_every, plan.checkpoint_every
        steps = min(period - done % period for period in periods)
        if done == self.warmup_steps or (plan.minutes is not None and not self.training_seconds):
            steps = 1  # to learn the speed
        elif plan.minutes is not None:
            reserve = 1.25 * self.scoring_seconds + 2 * self.saving_seconds + _SECONDS_TO_EXIT
            seconds = 60 * plan.minutes - self._elapsed() - reserve
            steps = min(steps, int(seconds * self._rate()))
        if plan.steps is not None:
            steps = min(steps, plan.steps - done)
        return max(math.ceil(steps / self.stride), 0)

    def _train(self, iterations: int) -> None:
        start, position = time.monotonic(), self.position
        self.state, metrics = self.programs.advance(self.state, iterations)
        is_first_call = not self.training_seconds
        self.training_seconds += time.monotonic() - start
        position.steps += iterations * self.stride
        position.chunks.append((iterations, {name: x.tolist() for name, x in metrics.items()}))
        self._check({name: x for name, x in metrics.items() if name not in EPISODE_MEANS})
        if not is_first_call:  # which gives no fair rate
            self._show()

    def _sound_weights(self) -> Weights:
        """An update can break the weights after a finite loss."""
        weights = self.programs.weights(self.state)
        parts = self.programs.by_cell(weights)
        self._check({f"the {name}'s state": tree for name, tree in parts.items()})
        return weights

    def _evaluate(self) -> None:
        start, position = time.monotonic(), self.position
        evaluation = self.programs.score(self._sound_weights(), position.evaluations)
        lines = {}
        for cell in (cell for cell, reason in enumerate(position.failed) if not reason):
            scores = summarize_evaluation(jax.tree.map(lambda x, at=cell: x[at], evaluation))
            chunks = [(n, {k: x[cell] for k, x in part.items()}) for n, part in position.chunks]
            lines[cell] = {
                **{f"eval_{_RECORDED_AS.get(name, name)}": x for name, x in scores.items()},
                **summarize_chunks(chunks),
            }
        position.chunks, position.evaluations = [], position.evaluations + 1
        self._record(lines)
        self.scoring_seconds = time.monotonic() - start

    def _draw(self) -> None:
        self.folder.write_curve(self.plan, self.position.records)

    def _record(self, lines: dict[int, Record]) -> None:
        plan, position, cells = self.plan, self.position, self.plan.cells
        records = [
            {
                "seed": int(cells[cell].seed),
                **({"cell": cell, "sweep": cells[cell].values} if plan.is_sweep else {}),
                "step": int(position.steps),
                "wall_time": round(self._elapsed(), 3),
                **line,
            }
            for cell, line in lines.items()
        ]
        position.records += records
        self.folder.write_metrics(position.records)
        for listener in self.listeners:
            for record in records:
                listener(dict(record))

    def _save(self) -> None:
        start, position = time.monotonic(), self.position
        if position.steps == self.saved_step:
            return
        self._sound_weights()
        position.wall_time = self._elapsed()
        checkpoints.save(self.folder.path, position.steps, self.state, vars(position))
        self.folder.tidy(checkpoints_to_keep=2)
        self.saved_step, self.saving_seconds = position.steps, time.monotonic() - start

    def _check(self, parts: dict[str, Any]) -> None:
        """Give up each cell for which one of `parts` [cells, ...] is not finite."""
        position, lines = self.position, {}
        for cell in (cell for cell, reason in enumerate(position.failed) if not reason):
            if broken := [name for name, tree in parts.items() if not _is_finite(tree, cell)]:
                reason = f"{', '.join(broken)} became non-finite by step {position.steps:,}"
                lines[cell] = {"eval_return": None, "failed": reason}
        if not lines:
            return
        if self.plan.is_sweep:
            self._record(lines)
        elif position.records:  # every line of a plain run is an evaluation
            position.records[-1]["failed"] = reason
            self.folder.write_metrics(position.records)
        if len(lines) == position.failed.count(None):
            if position.evaluations:
                self._draw()
            kept = "no checkpoint was written"
            if self.saved_step is not None:
                kept = f"{self.folder.path} keeps the checkpoint of step {self.saved_step:,}"
            last = "the last cell's " if self.plan.is_sweep else ""
            raise FloatingPointError(
                f"{last}{reason}; {kept}. "
                "Lower the learning rates, or test your env with maqac.envs.check"
            )
        for cell, line in lines.items():
            position.failed[cell] = line["failed"]
            self.display.say(f"Cell {cell} ({self.plan.cells[cell]}) failed: {line['failed']}")

    def _show(self, *, final: bool = False) -> None:
        by_steps = self.position.steps / (self.plan.steps or math.inf)
        by_time = self._elapsed() / 60 / (self.plan.minutes or math.inf)
        self.display.show(
            fraction=1 if final and not self.is_interrupted else min(max(by_steps, by_time), 1),
            steps=self.position.steps,
            rate=self._rate(),
            records=[record for record in self.position.latest() if "failed" not in record],
            news=final,
        )

    def _elapsed(self) -> float:
        return time.monotonic() - self.started

    def _rate(self) -> float:
        return (self.position.steps - self.first_step) / (self.training_seconds or math.inf)


def _is_finite(tree: Any, cell: int) -> bool:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return all(np.isfinite(x[cell]).all() for x in floats)
