"""Resolve and check everything about a run before anything is compiled or written."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from maqac import settings
from maqac.defaults import hardware, presets
from maqac.defaults.tuned import default_algorithm, fit_warmup, make_trainer
from maqac.learners import plain_fields, registry
from maqac.runs import sources
from maqac.runs.cells import Cell, Sweep, checked_sweep, list_cells, swept_defaults
from maqac.runs.execution import scoring
from maqac.runs.execution.devices import count_devices
from maqac.runs.execution.memory import require_memory
from maqac.runs.held_out import HeldOut
from maqac.runs.logging.tensorboard import require_tensorboard
from maqac.training.policy import Policy
from maqac.training.trainer import Trainer
from maqac_envs import Env
from maqac_envs.checker import check_structure
from maqac_envs.files import user_path
from maqac_envs.hosted.env import host_of
from maqac_envs.tasks import name_of
from maqac_envs.validation import MAX_STEPS, require_integer
from maqac_rollout import Row, row_checks, streams
from maqac_rollout.datasets import read_entries
from maqac_rollout.outside.paths import is_outside, read_outside
from maqac_rollout.packing import pack

DEFAULT_MINUTES = 5.0
DEFAULT_UPDATES = 20_000  # for a learner that takes no env steps, and would only overfit


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run that stops at `steps` or after `minutes`, whichever comes first."""

    trainer: Trainer
    seed: int
    steps: int | None
    minutes: float | None
    eval_every: int
    eval_episodes: int
    checkpoint_every: int | None = 100_000  # None saves by the clock
    seeds: int = 1
    sweep: Sweep = dataclasses.field(default_factory=dict)
    devices: int = 1
    tensorboard: bool = False
    data: str | None = None  # where the trainer's `data` came from
    init: str | None = None  # and its `initial_policy`
    preset: str = "cpu"
    deterministic: bool = False
    held_out: HeldOut | None = None

    @property
    def cells(self) -> list[Cell]:
        return list_cells(self.seed, self.seeds, self.sweep)

    @property
    def is_sweep(self) -> bool:
        return self.seeds > 1 or bool(self.sweep)

    @property
    def scores_on_host(self) -> bool:
        episodes = self.eval_episodes * len(self.cells)
        return scoring.plays_on_host(self.trainer.env, self.preset, episodes)

    @property
    def env_name(self) -> str:
        return name_of(self.trainer.env)

    @property
    def algorithm_name(self) -> str:
        return registry.label(type(self.trainer.algorithm))

    @property
    def title(self) -> str:
        seeds = f"seed {self.seed}"
        if self.seeds > 1:
            seeds = f"seeds {self.seed} to {self.seed + self.seeds - 1}"
        swept = f", {len(self.cells)} cells over {', '.join(self.sweep)}" if self.sweep else ""
        return f"{self.algorithm_name} on {self.env_name}, {seeds}{swept}"

    @property
    def unit(self) -> str:
        """What `steps` counts."""
        return "steps" if self.trainer.experience.steps else "updates"


def make_plan(
    env: str | Env | None = None,
    algorithm: registry.Learner | None = None,
    *,
    overrides: dict[str, Any],
    env_options: dict[str, Any] | None = None,
    engine: str = "auto",
    preset: str = "auto",
    deterministic: bool = False,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    seeds: int = 1,
    sweep: Any = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    checkpoint_every: int | None = None,
    tensorboard: bool = False,
    data: sources.Folder | Row | None = None,
    init: sources.Folder | Policy | None = None,
    held_out: Any = None,
    devices: int | None = None,
    usual_devices: int | None = None,  # a resumed run's, to use again as far as they are there
) -> Plan:
    """Fill in the defaults that `maqac.train` documents; raise ValueError for a mistake."""
    if steps is not None:
        require_integer("steps", steps, maximum=MAX_STEPS)
    if minutes is not None:
        settings.require_real("minutes", minutes, settings.POSITIVE)
    for name, interval in [("eval_every", eval_every), ("checkpoint_every", checkpoint_every)]:
        if interval is not None:
            require_integer(name, interval, maximum=MAX_STEPS)
    require_seed(seed)
    require_integer("seeds", seeds)
    require_seed(seed + seeds - 1)
    for name, switch in [("tensorboard", tensorboard), ("deterministic", deterministic)]:
        if not isinstance(switch, bool):
            raise ValueError(f"{name} must be True or False, not {switch!r}")
    if tensorboard:
        require_tensorboard()

    algorithm = None if algorithm is None else registry.resolve(algorithm)
    if env is None or isinstance(env, str):
        ordered = {"deterministic": True} if deterministic and engine == "warp" else {}
        env = sources.make_env(env, engine, (env_options or {}) | ordered, data, init)
    elif engine != "auto":
        raise ValueError("engine goes with an env id; for an env object, pass it to envs.make")
    algorithm = registry.resolve(default_algorithm(env)) if algorithm is None else algorithm
    sources.require_same_actions(env, data, init)
    inherited = sources.init_settings(init, algorithm, overrides) | swept_defaults(algorithm, sweep)
    preset = presets.resolve(preset, env)
    has_limit = steps is not None or minutes is not None
    expected = presets.expected_steps(steps, minutes if has_limit else DEFAULT_MINUTES)
    trainer = _make_trainer(env, algorithm, preset, expected, inherited | overrides)
    is_new = usual_devices is None  # a resumed run keeps the data that it began on
    trainer = _with_data(trainer, data, grow="replay_size" not in overrides, check=is_new)
    offline = not trainer.experience.steps
    if not has_limit:
        steps, minutes = (DEFAULT_UPDATES, None) if offline else (None, DEFAULT_MINUTES)
    if eval_episodes is None:
        eval_episodes = scoring.default_episodes(trainer.env)
    require_integer("eval_episodes", eval_episodes)
    sweep = checked_sweep({} if sweep is None else sweep, seeds, trainer.algorithm)
    if eval_every is None:
        episodes = eval_episodes * len(list_cells(seed, seeds, sweep))
        eval_every = scoring.default_interval(trainer, preset, steps, episodes)
    if checkpoint_every is None and preset == "cpu":
        checkpoint_every = eval_every
    if steps is not None and not offline:
        trainer = fit_warmup(trainer, steps, overrides)
    check_structure(trainer.env)
    plan = Plan(
        trainer,
        seed,
        steps,
        minutes,
        eval_every,
        eval_episodes,
        checkpoint_every,
        seeds=seeds,
        sweep=sweep,
        tensorboard=tensorboard,
        data=sources.where(data),
        init=sources.where(init or trainer.initial_policy),
        preset=preset,
        deterministic=deterministic,
        held_out=None if held_out is None else HeldOut(trainer.env, held_out),
    )
    cells = len(plan.cells) if plan.is_sweep else None
    devices = count_devices(trainer, cells, asked=devices, usual=usual_devices)
    require_memory(trainer, cells=cells or 1, devices=devices, eval_episodes=eval_episodes)
    return dataclasses.replace(plan, devices=devices)


def require_seed(seed: int) -> None:
    """Refuse a seed that JAX would silently wrap around to another."""
    require_integer("seed", seed, minimum=0, maximum=MAX_STEPS)
    if seed >= 2**32:
        raise ValueError(f"seed must be below 2**32, not {seed}")


def _make_trainer(
    env: Env,
    algorithm: registry.Resolved,
    preset: str,
    steps: int | None,
    overrides: dict[str, Any],
) -> Trainer:
    trainer = make_trainer(env, algorithm, preset=preset, steps=steps, **overrides)
    for name in plain_fields.others(trainer.algorithm):
        if np.ndim(getattr(trainer.algorithm, name)):
            raise ValueError(f"{name} must be one number; to sweep it, give it in sweep")
    if env.spec.max_steps is None and not host_of(env):
        raise ValueError("evaluation needs episodes that end: wrap the env in TimeLimit")
    return trainer


def _with_data(
    trainer: Trainer, data: sources.Folder | Row | None, *, grow: bool, check: bool
) -> Trainer:
    """With `grow`, the replay keeps all its room for new rows. `check` reads their values."""
    if data is None:
        if trainer.experience.needs_data:
            raise ValueError(
                f"{type(trainer.algorithm).__name__} learns from a dataset; give data, a folder "
                "from `maqac expert`, rollout.save_dataset or Minari, or an .npz file of arrays"
            )
        return trainer
    packed = pack(_parts(data, trainer.env, check=check))
    if host := hardware.host_device():  # a program reads JAX's buffers in place, and copies NumPy's
        packed = jax.device_get(jax.device_put(packed, host))
    # A learner that reads data beside its own rows keeps the two apart.
    is_apart = trainer.experience.needs_data and trainer.experience.steps
    room = packed.rows.timestep.last.size if grow and not is_apart else 0
    trainer = trainer.replace(data=packed, replay_size=trainer.replay_size + room)
    trainer.validate()
    return trainer


def _parts(data: sources.Folder | Row, env: Env, *, check: bool) -> Iterator[Row]:
    """The data in the env's layout, an entry at a time: all of it, padded, can take gigabytes."""
    if isinstance(data, str | os.PathLike) and is_outside(path := user_path(data)):
        data = read_outside(path, env)
    if isinstance(data, str | os.PathLike):
        parts, source = read_entries(data), f"the dataset {data}"
    else:
        parts, source = iter([data]), "the data"
    before = 0
    for rows in map(streams.fitter(env), parts):
        if check:
            row_checks.require_values(rows, source, first_row=before)
        before += rows.timestep.last.size
        yield rows
