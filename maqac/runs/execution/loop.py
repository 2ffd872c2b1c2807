"""The host loop: compiled chunks of training, with evaluations and checkpoints in between.

Where a chunk ends depends on the step count alone, unless time runs out. A resumed run therefore
sums its metrics in the same order as one that never stopped. An evaluation on the host plays while
training goes on, and is recorded before anything that follows it, so its timing changes no result.
"""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from maqac.runs.execution import hosts
from maqac.runs.execution.drivers import make_programs
from maqac.runs.execution.programs import Weights
from maqac.runs.execution.stopping import StopTraining
from maqac.runs.logging.progress import Progress
from maqac.runs.logging.summaries import OVERFLOW, summarize_chunks, summarize_evaluation
from maqac.runs.plan import Plan
from maqac.runs.storage import checkpoints
from maqac.runs.storage.checkpoint_notes import Chunk, Position, Record
from maqac.runs.storage.folder import RunFolder
from maqac.training.metrics import EPISODE_MEANS
from maqac.training.trainer import steps_per_iteration
from maqac_envs import HostEnvError
from maqac_rollout import Evaluation

# Iterations per compiled call, and the most steps of each env in one that has long iterations.
# Weights do not depend on them; the delay of Ctrl-C does.
_CHUNK, _CHUNK_STEPS = 32, 128
_SECONDS_TO_EXIT = 2.0  # the last curve included
# A run that saves by the clock trains this long between saves, and this many times as long as one.
_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVE = 60.0, 40
_RECORDED_AS = {"return_mean": "return", "length_mean": "length"}

Listener = Callable[[Record], Any]


class _Playing(NamedTuple):
    """An evaluation that is not recorded yet, and where the run stood when it began."""

    result: Future[Evaluation]
    step: int
    wall_time: float
    chunks: list[Chunk]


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
        config = folder.read_config()
        if position is None:
            self.state, self.saved_step = self.programs.start(None), None
            steps = 0 if self.programs.starts_cold else self.warmup_steps
            position = Position(steps, failed=[None] * len(plan.cells))
        else:
            path, self.saved_step = checkpoints.latest(folder.path), position.steps
            self.state = self.programs.start(path)
            position.reached = None
            folder.set_limits(plan)
            config = folder.read_config()
            folder.tidy(checkpoints_to_keep=2)
            folder.write_metrics(position.records)  # later lines will be made again
        position.config = config
        self.position, self.first_step = position, position.steps
        self.started = started - position.wall_time
        self.training_seconds = self.scoring_seconds = self.saving_seconds = 0.0
        self.is_interrupted = self.is_time_to_save = False
        self.trained_when_saved = 0.0
        self.playing: _Playing | None = None
        self.stop_reasons: list[str] = []  # one for each `StopTraining` that a listener raised

    def prepare(self) -> None:
        """Wait for the compiler. Up to here, a signal finds nothing that is worth saving."""
        with self._saving_if_the_env_fails():
            if self.programs.starts_cold and self.position.steps < self.warmup_steps:
                iterations = (self.warmup_steps - self.position.steps) // self.stride
                self.state = self.programs.warm_up(self.state, iterations)
                self._count_steps(iterations)
                self.first_step = self.position.steps
            if not self.position.evaluations:
                self.programs.wait("score")
                self._evaluate()
                self._save()
        self.programs.wait()

    def run(self, signals: list[int]) -> None:
        """Train up to the plan's limit, or until a listener stops it or `signals` gets an entry."""
        with self._saving_if_the_env_fails():
            self._run(signals)

    @contextlib.contextmanager
    def _saving_if_the_env_fails(self) -> Iterator[None]:
        try:
            yield
        except HostEnvError:
            if self.programs.failure is None:  # in an evaluation, which a resumed run must reach
                self.position.steps = max(self.position.steps - self.stride, 0)
            self.folder.write_metrics(self.position.records)  # even none keep the folder
            self._save()
            if self.position.records:
                self._draw()
            where = f"step {self.position.steps:,} in {self.folder.path}"
            self.display.say(f"The env failed; saved {where}, from which the run can resume")
            raise

    def _count_steps(self, iterations: int) -> None:
        """Add those that the last call made, and raise what has kept it from making all."""
        self.position.steps += (iterations - self.programs.iterations_left) * self.stride
        if self.programs.failure is not None:
            raise self.programs.failure

    def _run(self, signals: list[int]) -> None:
        plan, position = self.plan, self.position
        iterations = self._agree(signals)
        while iterations:
            before = position.steps
            self._train(iterations)
            if position.steps // plan.eval_every > before // plan.eval_every:
                self._evaluate()
                if plan.preset == "cpu":  # an accelerator would idle while Matplotlib draws
                    self._draw()
            iterations = self._agree(signals)
            if iterations and self._is_save_due(before):
                self._save()
                if plan.preset != "cpu":
                    self._draw()
        if self.is_interrupted:  # first, and without the line below, which a resumed run drops
            self._save()
        if position.chunks:
            self._evaluate()
        self._record_evaluation()
        self._draw()
        if not self.is_interrupted:
            position.reached = [plan.steps, plan.minutes]
            self._save()
        self.folder.tidy(checkpoints_to_keep=1)
        self._show(final=True)
        if self.is_interrupted:
            why = next((f" ({reason})" for reason in self.stop_reasons if reason), "")
            saved = f"saved step {position.steps:,} in {self.folder.path}"
            self.display.say(f"Stopped early{why}; {saved}")

    def _agree(self, signals: list[int]) -> int:
        """The iterations of the next chunk, the same on every process; 0 to stop."""
        unsaved = self.training_seconds - self.trained_when_saved
        wishes, stops, overdue, played = hosts.gather(
            self._next_chunk(),
            len(signals) + len(self.stop_reasons),
            unsaved > max(_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVE * self.saving_seconds),
            self.playing is not None and self.playing.result.done(),
        )
        if all(played):
            self._record_evaluation()
            return self._agree(signals)  # a listener may have answered it with a stop
        self.is_time_to_save = all(overdue)
        self.is_interrupted = any(stops) and min(wishes) > 0
        return 0 if self.is_interrupted else min(wishes)

    def _is_save_due(self, before: int) -> bool:
        """After the chunk that began at the step `before`."""
        if (every := self.plan.checkpoint_every) is None:
            return self.is_time_to_save
        return self.position.steps // every > before // every

    def _next_chunk(self) -> int:
        plan, done = self.plan, self.position.steps
        chunk = min(_CHUNK, math.ceil(_CHUNK_STEPS / max(plan.trainer.experience.steps, 1)))
        periods = chunk * self.stride, plan.eval_every, plan.checkpoint_every
        steps = min(period - done % period for period in periods if period)
        if done == self.warmup_steps or (plan.minutes is not None and not self.training_seconds):
            steps = 1  # to learn the speed
        elif plan.minutes is not None:
            scoring = (1.25 + (self.playing is not None)) * self.scoring_seconds
            reserve = scoring + 2 * self.saving_seconds + _SECONDS_TO_EXIT
            seconds = 60 * plan.minutes - self._elapsed() - reserve
            steps = min(steps, int(seconds * self._rate()))
        if plan.steps is not None:
            steps = min(steps, plan.steps - done)
        return max(math.ceil(steps / self.stride), 0)

    def _train(self, iterations: int) -> None:
        start, position = time.monotonic(), self.position
        self.state, metrics = self.programs.advance(self.state, iterations)
        is_first_call = not self.training_seconds
        self.training_seconds += self._count("training", start)
        self._count_steps(iterations)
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
        """Begin an evaluation, and unless it plays on the host, finish it."""
        self._record_evaluation()
        start, position = time.monotonic(), self.position
        result = self.programs.score(self._sound_weights(), position.evaluations)
        result.add_done_callback(
            lambda _: setattr(self, "scoring_seconds", time.monotonic() - start)
        )
        self._count("evaluation", start)
        self.playing = _Playing(result, position.steps, self._elapsed(), position.chunks)
        position.chunks, position.evaluations = [], position.evaluations + 1
        if not self.programs.scores_on_host:
            self._record_evaluation()

    def _record_evaluation(self) -> None:
        """Wait for the evaluation that has begun, if there is one."""
        if self.playing is None:
            return
        start, position, playing, self.playing = time.monotonic(), self.position, self.playing, None
        evaluation, lines = playing.result.result(), {}
        self._count("evaluation", start)
        for cell in (cell for cell, reason in enumerate(position.failed) if not reason):
            scores = summarize_evaluation(jax.tree.map(lambda x, at=cell: x[at], evaluation))
            chunks = [(n, {k: x[cell] for k, x in part.items()}) for n, part in playing.chunks]
            scores = {f"eval_{_RECORDED_AS.get(name, name)}": x for name, x in scores.items()}
            lines[cell] = scores | summarize_chunks(chunks) | scores  # first, and not overwritten
        self._record(lines, playing.step, playing.wall_time)

    def _draw(self) -> None:
        self.folder.write_curve(self.plan, self.position.records)

    def _record(self, lines: dict[int, Record], step: int, wall_time: float) -> None:
        plan, position, cells = self.plan, self.position, self.plan.cells
        records = [
            {
                "seed": int(cells[cell].seed),
                **({"cell": cell, "sweep": cells[cell].values} if plan.is_sweep else {}),
                "step": int(step),
                "wall_time": round(wall_time, 3),
                **line,
            }
            for cell, line in lines.items()
        ]
        if _has_overflowed(records) and not _has_overflowed(position.records):
            self.display.say(f"Some episodes were cut short: they {OVERFLOW}")
        if _has_lost_return(records) and not _has_lost_return(position.records):
            self.display.say("An evaluation has no finite return; test the env with envs.check")
        position.records += records
        self.folder.write_metrics(position.records)
        for listener in self.listeners:
            for record in records:
                try:
                    listener(copy.deepcopy(record))
                except StopTraining as stop:  # which `_agree` passes on to the other processes
                    self.stop_reasons.append(str(stop))

    def _save(self) -> None:
        self._record_evaluation()
        start, position = time.monotonic(), self.position
        if position.steps == self.saved_step:
            return
        self._sound_weights()
        position.wall_time = self._elapsed()
        checkpoints.save(self.folder.path, position.steps, self.state, vars(position))
        self.folder.tidy(checkpoints_to_keep=2)
        self.saved_step, self.saving_seconds = position.steps, self._count("saving", start)
        self.trained_when_saved = self.training_seconds

    def _check(self, parts: dict[str, Any]) -> None:
        """Give up each cell for which one of `parts` [cells, ...] is not finite."""
        position, lines = self.position, {}
        for cell in (cell for cell, reason in enumerate(position.failed) if not reason):
            if broken := [name for name, tree in parts.items() if not _is_finite(tree, cell)]:
                reason = f"{', '.join(broken)} became non-finite by step {position.steps:,}"
                last, advice = "the last cell's ", "Lower the learning rates, or test your env"
                if fault := self.programs.env_faults(self.state)[cell]:
                    reason = f"the {fault}, by step {position.steps:,} of the run"
                    last, advice = "in the last cell, ", "Mend the env, and test it"
                lines[cell] = {"eval_return": None, "failed": reason}
        if not lines:
            return
        self._record_evaluation()
        if self.plan.is_sweep:
            self._record(lines, position.steps, self._elapsed())
        elif position.records:  # every line of a plain run is an evaluation
            position.records[-1]["failed"] = reason
            self.folder.write_metrics(position.records)
        if len(lines) == position.failed.count(None):
            if position.evaluations:
                self._draw()
            kept = "no checkpoint was written"
            if self.saved_step is not None:
                kept = f"{self.folder.path} keeps the checkpoint of step {self.saved_step:,}"
            last = last if self.plan.is_sweep else ""
            raise FloatingPointError(f"{last}{reason}; {kept}. {advice} with maqac.envs.check")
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

    def _count(self, activity: str, start: float) -> float:
        """The seconds since `start`, which are added to those spent on `activity`."""
        seconds, spent = time.monotonic() - start, self.position.seconds
        spent[activity] = spent.get(activity, 0) + seconds
        return seconds

    def _elapsed(self) -> float:
        return time.monotonic() - self.started

    def _rate(self) -> float:
        return (self.position.steps - self.first_step) / (self.training_seconds or math.inf)


def _has_overflowed(records: list[Record]) -> bool:
    return any(record.get("overflowed") or record.get("eval_overflowed") for record in records)


def _has_lost_return(records: list[Record]) -> bool:
    """Only finite weights are evaluated, so the env is the cause."""
    return any(not math.isfinite(record.get("eval_return") or 0) for record in records)


def _is_finite(tree: Any, cell: int) -> bool:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return all(np.isfinite(x[cell]).all() for x in floats)
