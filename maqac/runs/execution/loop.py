"""The host loop: compiled chunks of training, with evaluations and checkpoints in between.

Where a chunk ends depends on the step count alone, unless time runs out. A resumed run therefore
sums its metrics in the same order as one that never stopped. An evaluation on the host plays while
training goes on, and is recorded before anything that follows it, so its timing changes no result.
"""

import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from maqac.runs.execution import hosts
from maqac.runs.execution.drivers import make_programs
from maqac.runs.execution.programs import Weights
from maqac.runs.execution.stopping import DeferredSignals
from maqac.runs.logging.journal import Journal, Moment
from maqac.runs.logging.journal import Listener as Listener
from maqac.runs.logging.progress import Progress
from maqac.runs.plan import Plan
from maqac.runs.storage import checkpoints
from maqac.runs.storage.folder import RunFolder
from maqac.runs.storage.position import Position
from maqac.training.metrics import EPISODE_MEANS
from maqac.training.policy import Policy
from maqac.training.trainer import steps_per_iteration
from maqac_envs.hosted.errors import HostEnvError, abandon_call, is_in_env
from maqac_rollout import Evaluation

# Iterations per compiled call, and the most steps of each env in one that has long iterations.
# Weights do not depend on them; the delay of Ctrl-C does.
_CHUNK, _CHUNK_STEPS = 32, 128
_SECONDS_TO_EXIT = 2.0  # the last curve included
# A run that saves by the clock trains this long between saves, and this many times as long as one.
_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVE = 60.0, 40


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
        hosts.obey_sigterm()
        self.plan, self.folder, self.display = plan, folder, display
        self.programs, self.stride = make_programs(plan), steps_per_iteration(plan.trainer)
        self.warmup_steps = plan.trainer.warmup_iterations * self.stride
        if position is None:
            self.state, self.saved_step = self.programs.start(None), None
            steps = 0 if self.programs.starts_cold else self.warmup_steps
            position = Position(steps, failed=[None] * len(plan.cells))
        else:
            self.state = self.programs.start(checkpoints.latest(folder.path))
            self.saved_step, position.reached = position.steps, None
            folder.set_limits(plan)
            folder.go_back_to(position.steps, position.records)
        position.config = folder.read_config()
        self.position, self.journal = position, Journal(plan, folder, position, display, listeners)
        self.signals = DeferredSignals(when_overdue=abandon_call, when_stuck=self._rescue)
        self.first_step, self.started = position.steps, started - position.wall_time
        self.training_seconds = self.scoring_seconds = self.saving_seconds = 0.0
        self.trained_when_saved = 0.0
        self.is_interrupted = self.is_time_to_save = False
        self.playing: tuple[Future[Evaluation], Moment] | None = None  # not yet in the journal

    def run(self) -> None:
        """Train up to the plan's limit, or until a listener or a signal stops it.

        The signal has its usual effect once the run has saved.
        """
        with self.signals:
            try:
                self._prepare()
                self.signals.defer()
                self._train_to_the_end()
            except HostEnvError:
                self._save_despite_the_env(in_evaluation=self.programs.failure is None)
                self.signals.deliver()  # which may be why the env failed, or was given up
                raise
            self.signals.deliver()

    def policy(self) -> Policy:
        return self.programs.policy(self.programs.weights(self.state))

    def _prepare(self) -> None:
        """Warm up, evaluate and wait for the compiler."""
        position = self.position
        if not position.evaluations:
            if self.programs.starts_cold:  # any other has yet to gather something worth saving
                self.signals.defer()
                if (iterations := (self.warmup_steps - position.steps) // self.stride) > 0:
                    self.state = self.programs.warm_up(self.state, iterations)
                    self._count_steps(iterations)
                    self.first_step = position.steps
            self.programs.wait("score")
            self._evaluate()
            self._save()
        elif position.records[-1]["step"] == position.steps:  # the folder may lack its policy
            weights = self.programs.weights(self.state)
            self.folder.write_policy(position.steps, weights, position.records)
        if not self.signals.held:
            self.programs.wait()

    def _train_to_the_end(self) -> None:
        plan, position = self.plan, self.position
        iterations = self._agree()
        while iterations:
            before = position.steps
            self._train(iterations)
            if position.steps // plan.eval_every > before // plan.eval_every:
                self._evaluate()
                if plan.preset == "cpu":  # an accelerator would idle while Matplotlib draws
                    self.journal.draw()
            iterations = self._agree()
            if iterations and self._is_save_due(before):
                self._save()
                if plan.preset != "cpu":
                    self.journal.draw()
        if self.is_interrupted:  # first, and without the line below, which a resumed run drops
            self._save()
        if position.chunks:
            self._evaluate()
        self._record_evaluation()
        if not self.is_interrupted:
            position.reached = [plan.steps, plan.minutes]
            self._save()
        self.journal.draw()
        self.folder.tidy(checkpoints_to_keep=1)
        self._show(final=True)
        if self.is_interrupted:
            why = next((f" ({reason})" for reason in self.journal.stop_reasons if reason), "")
            saved = f"saved step {position.steps:,} in {self.folder.path}"
            self.display.say(f"Stopped early{why}; {saved}")

    def _save_despite_the_env(self, *, in_evaluation: bool) -> None:
        position = self.position
        if in_evaluation and position.steps != self.saved_step:  # which a resumed run must reach
            position.steps = max(position.steps - self.stride, 0)
        self.folder.write_metrics(position.records)  # even none keep the folder
        self._save()
        self.journal.draw()
        why = "Stopped without waiting for the env" if self.signals.held else "The env failed"
        where = f"step {position.steps:,} in {self.folder.path}"
        self.display.say(f"{why}; saved {where}, from which the run can resume")
        if not self.signals.held:
            self.display.say("If you mend the env's code, resume with --changed-code")

    def _rescue(self) -> bool:
        """On another thread: save, if the env holds the main one in spite of `abandon_call`."""
        for _ in range(30):
            if not is_in_env(threading.main_thread()):
                return False
            time.sleep(0.1)
        if stranded := self.programs.stranded():
            self.state, iterations = stranded
            self.position.steps += iterations * self.stride
        self._save_despite_the_env(in_evaluation=stranded is None)
        return True

    def _agree(self) -> int:
        """The iterations of the next chunk, the same on every process; 0 to stop."""
        unsaved = self.training_seconds - self.trained_when_saved
        wishes, signals, stops, overdue, played = hosts.gather(
            self._next_chunk(),
            self.signals.held,
            len(self.journal.stop_reasons),
            unsaved > max(_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVE * self.saving_seconds),
            self.playing is not None and self.playing[0].done(),
        )
        if all(played):
            self._record_evaluation()
            return self._agree()  # a listener may have answered it with a stop
        if any(signals) and not self.signals.held:  # so that all end with the same status
            self.signals.held = max(signals)
        self.is_time_to_save = all(overdue)
        self.is_interrupted = any(signals + stops) and min(wishes) > 0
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

    def _count_steps(self, iterations: int) -> None:
        """Add those that the last call made, and raise what has kept it from making all."""
        self.position.steps += (iterations - self.programs.iterations_left) * self.stride
        if self.programs.failure is not None:
            raise self.programs.failure

    def _evaluate(self) -> None:
        """Begin an evaluation, and unless it plays on the host, finish it."""
        self._record_evaluation()
        start, position, weights = time.monotonic(), self.position, self._sound_weights()
        result = self.programs.score(weights, position.evaluations)
        result.add_done_callback(
            lambda _: setattr(self, "scoring_seconds", time.monotonic() - start)
        )
        self._count("evaluation", start)
        self.playing = result, Moment(position.steps, self._elapsed(), weights, position.chunks)
        position.chunks, position.evaluations = [], position.evaluations + 1
        if not self.programs.scores_on_host:
            self._record_evaluation()

    def _record_evaluation(self) -> None:
        """Wait for the evaluation that has begun, if there is one."""
        if self.playing is not None:
            start, (result, moment), self.playing = time.monotonic(), self.playing, None
            evaluation = result.result()
            self._count("evaluation", start)
            self.journal.add_evaluation(evaluation, moment)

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

    def _sound_weights(self) -> Weights:
        """An update can break the weights after a finite loss."""
        weights = self.programs.weights(self.state)
        parts = self.programs.by_cell(weights)
        self._check({f"the {name}'s state": tree for name, tree in parts.items()})
        return weights

    def _check(self, parts: dict[str, Any]) -> None:
        """Give up each cell for which one of `parts` [cells, ...] is not finite."""
        position, reasons = self.position, {}
        for cell in position.cells_left():
            if broken := [name for name, tree in parts.items() if not _is_finite(tree, cell)]:
                reason = f"{', '.join(broken)} became non-finite by step {position.steps:,}"
                advice = "Lower the learning rates, or test your env"
                if fault := self.programs.env_faults(self.state)[cell]:
                    reason = f"the {fault}, by step {position.steps:,} of the run"
                    advice = "Mend the env, and test it"
                reasons[cell] = reason
        if not reasons:
            return
        self._record_evaluation()
        self.journal.add_failures(reasons, self._elapsed())
        if not position.cells_left():
            self.journal.draw()
            kept = "no checkpoint was written"
            if self.saved_step is not None:
                kept = f"{self.folder.path} keeps the checkpoint of step {self.saved_step:,}"
            last = "in the last cell, " if self.plan.is_sweep else ""
            raise FloatingPointError(f"{last}{reason}; {kept}. {advice} with maqac.envs.check")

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


def _is_finite(tree: Any, cell: int) -> bool:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return all(np.isfinite(x[cell]).all() for x in floats)
