"""`maqac.train`: from arguments to a finished run folder."""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from maqac.defaults.tuned import DEFAULT_ALGORITHM
from maqac.learners import plain_fields
from maqac.learners.registry import Learner
from maqac.runs.config import reading as config
from maqac.runs.config import reruns
from maqac.runs.execution import hosts
from maqac.runs.execution.drivers import make_programs
from maqac.runs.execution.loop import Listener, Loop
from maqac.runs.logging import tensorboard
from maqac.runs.logging.announcement import announcement, recommendation
from maqac.runs.logging.progress import Progress
from maqac.runs.plan import Plan, make_plan
from maqac.runs.storage import checkpoints
from maqac.runs.storage.checkpoint_notes import Position
from maqac.runs.storage.folder import RunFolder, json_line
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.files import user_path
from maqac_envs.hosted.env import host_of
from maqac_rollout import Row

Location = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """How a run ended. For a sweep, every leaf of `policy` has a leading axis of cells."""

    run_dir: Path
    policy: Policy
    steps: int
    eval_return: float  # the mean over the last evaluation's episodes, and over the cells left
    _: dataclasses.KW_ONLY
    # The lines of `metrics.jsonl`, those from before a resume included.
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list, repr=False)
    stopped: bool = False  # whether it ended before its limit, as `StopTraining` makes it


def train(
    env: str | Env | None = None,
    algorithm: Learner | None = None,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    engine: str | None = None,
    preset: str | None = None,
    deterministic: bool | None = None,
    out: Location | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    progress: bool = True,
    data: Location | Row | None = None,
    init: Location | Policy | None = None,
    held_out: Any = None,
    seeds: int | None = None,
    sweep: Mapping[str, Sequence[float]] | None = None,
    devices: int | None = None,
    resume: bool = False,
    checkpoint_every: int | None = None,
    config: Location | None = None,
    tensorboard: bool | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    **settings: Any,
) -> TrainResult:
    """Train and write a run folder. This is `maqac train`.

    Args:
        env: a task id, "module:attr", "gymnasium:ID", "pettingzoo:module", or an env. By default
            the task that `data` or `init` came from, or else "mamujoco-halfcheetah-2x3".
        algorithm: a name, "module:attr" or a class; or an instance, whose settings stay untuned.
            By default "masac", or the learner that does best on the task, if that is another.
        steps: stop after this many env steps, rounded up to a multiple of `num_envs`. For BC,
            which steps no env, it counts updates: 20,000 with neither limit.
        minutes: return after this much wall time, compilation included. With neither limit, 5.
        seed: decides every random draw; 0 by default.
        engine: the physics engine for a task id; "auto" by default.
        preset: whose settings to take: "cpu", "accelerator", or by default "auto", which follows
            the device. The accelerator's are sized for `steps` or `minutes`.
        deterministic: on a GPU, give up some speed so that a seed gives the same bits every time.
        out: the run folder; by default a new one under `runs/`.
        eval_every: steps between evaluations. By default 2,000 for each env and at least 100,000;
            or a tenth of `steps` if that is less, down to 10,000. The accelerator preset spaces
            them further, unless they play on the host.
        eval_episodes: episodes per evaluation. By default 10, or 256 of up to 200 steps.
        progress: whether to print.
        data: the folder of a maqac or Minari dataset, an `.npz` file of plain arrays, or rows. BC
            clones it, and other learners start their replay with it.
        init: a run folder or a policy, whose actor the learner starts from.
        held_out: traffic recordings, such as a dataset's folder or a track file. Every evaluation
            also drives each of their cars once, and records `eval_completed` and the like.
        seeds: train this many seeds, from `seed` on, as one program.
        sweep: values of traced settings by name; every combination is trained with every seed.
        devices: how many devices share the cells of a sweep, or else the envs of one run.
        resume: go on with the run in `out`. Of its settings, only `steps` and `minutes`, which
            are totals, may change.
        checkpoint_every: steps between checkpoints; by default `eval_every`, except that the
            accelerator preset saves by the clock.
        config: a saved `config.json` to run again. Other arguments overrule it.
        tensorboard: also log to `out/tensorboard`.
        callback: gets each line of `metrics.jsonl`, as a dict, when it is written. It may raise
            `maqac.StopTraining`, and then the run saves a checkpoint and returns its result.
        **settings: any setting of `Trainer` or of the algorithm, by name. The others take the
            values that `make_trainer` gives them.

    Raises:
        ValueError: for a mistake in the arguments, before anything is compiled or written.
        FloatingPointError: if a loss is not finite, in every cell. The last checkpoint stays.
        envs.HostEnvError: if an env on the host fails. The run saves a checkpoint first.
    """
    arguments = dict(locals())
    arguments["overrides"] = arguments.pop("settings")
    return launch(**arguments, started=time.monotonic())[0]


def launch(
    *,
    out: Location | None,
    resume: bool,
    config: Location | None,
    progress: bool,
    callback: Listener | None,
    started: float,
    **arguments: Any,
) -> tuple[TrainResult, Plan, Position]:
    """Carry out a run whose clock began at the `time.monotonic()` reading `started`.

    `arguments` are those of `make_plan`, with None for one that the user left out.
    """
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function of one dict, not {callback!r}")
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given["sweep"] if isinstance(given.get("sweep"), Mapping) else ():
        if name in given["overrides"]:
            raise ValueError(f"{name} is swept, and given a second time")
    with contextlib.ExitStack() as stack:
        stack.enter_context(plain_fields.explaining_tracers())
        folder = stack.enter_context(RunFolder())
        plan, position = _open(folder, out, resume, config, given)
        if host := host_of(plan.trainer.env):
            stack.callback(host.close)
        display = stack.enter_context(Progress(enabled=progress and hosts.is_first()))
        if position is not None and position.reached == [plan.steps, plan.minutes]:
            display.say(f"{folder.path} is complete; raise steps or minutes to extend it")
            return _result(folder, position, _saved_policy(plan, folder)), plan, position

        if position is None:
            display.say(f"Training {plan.title}, into {folder.path}")
        else:
            display.say(f"Resuming {plan.title}, from step {position.steps:,} in {folder.path}")
        display.say(announcement(plan))
        is_our_choice = "algorithm" not in given and config is None and not resume
        if is_our_choice and plan.algorithm_name != DEFAULT_ALGORITHM:
            display.say(recommendation(plan))
        listeners = [callback] if callback is not None and hosts.is_first() else []
        if plan.tensorboard and hosts.is_first():
            step = position.steps if position else -1  # a run may start over, too
            listeners += [stack.enter_context(tensorboard.logging_to(folder.path, after_step=step))]
        loop = Loop(plan, folder, position, display=display, listeners=listeners, started=started)
        loop.run()
    policy = loop.policy()
    return _result(folder, loop.position, policy, stopped=loop.is_interrupted), plan, loop.position


def _open(
    folder: RunFolder,
    out: Location | None,
    resume: bool,
    saved_config: Location | None,
    given: dict[str, Any],
) -> tuple[Plan, Position | None]:
    """The plan, and where its run stands if it has a checkpoint."""
    if resume and out is None:
        raise ValueError("resume needs out, the folder of the run to go on with")
    path = user_path(out or "")
    if resume and hosts.on_first((path / config.FILENAME).is_file):
        config.require_resumable(path)
        folder.reopen(path)
        found = checkpoints.complete(path)
        position = Position.read(found[-1]) if found else None
        plan = reruns.resumed(path, position, _with_saved(saved_config, given))
        if saved_config is not None:
            reruns.require_honoured(user_path(saved_config), plan, given)
        if position is None:
            folder.require_no_results()
            folder.set_limits(plan)
        return plan, position
    # A job script gives the whole command every time, and its first run starts the folder.
    describes_a_run = (
        set(given) - {"devices", "overrides", "steps", "minutes"} or given["overrides"]
    )
    if resume and saved_config is None and not describes_a_run:
        raise ValueError(f"cannot resume: {config.not_a_run(path)}")
    plan = make_plan(**_with_saved(saved_config, given))
    if saved_config is not None:
        reruns.require_honoured(user_path(saved_config), plan, given)
    folder.create(plan, out)
    return plan, None


def _with_saved(saved_config: Location | None, given: dict[str, Any]) -> dict[str, Any]:
    return given if saved_config is None else reruns.arguments_in(user_path(saved_config), given)


def _saved_policy(plan: Plan, folder: RunFolder) -> Policy:
    programs = make_programs(plan)
    state = programs.template()
    parts = {"learner": state.learner, "normalizer": state.normalizer}
    parts = checkpoints.restore(checkpoints.latest(folder.path), parts)
    return programs.policy(programs.weights(state.replace(**parts)))


def _result(
    folder: RunFolder, position: Position, policy: Policy, *, stopped: bool = False
) -> TrainResult:
    returns = [record["eval_return"] for record in position.latest() if "failed" not in record]
    history = [json.loads(json_line(record)) for record in position.records]
    mean = float(np.mean(returns))
    return TrainResult(folder.path, policy, position.steps, mean, history=history, stopped=stopped)
