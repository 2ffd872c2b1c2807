"""Resolve and check everything about a run before anything is compiled or written."""

import dataclasses
from typing import Any

import numpy as np

from maqac import settings
from maqac.algorithms import Algorithm
from maqac.runs.memory import require_memory
from maqac.trainer import Trainer
from maqac.tuned import make_trainer
from maqac_envs import Env, make
from maqac_envs.checker import check_structure
from maqac_envs.validation import require_integer

DEFAULT_MINUTES = 5.0


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run that stops at `steps` or after `minutes`, whichever comes first."""

    trainer: Trainer
    seed: int
    steps: int | None
    minutes: float | None
    eval_every: int
    eval_episodes: int


def make_plan(
    env: str | Env,
    algorithm: str | Algorithm,
    *,
    steps: int | None,
    minutes: float | None,
    seed: int,
    engine: str,
    eval_every: int | None,
    eval_episodes: int | None,
    overrides: dict[str, Any],
) -> Plan:
    """Fill in the defaults that `maqac.train` documents; raise ValueError for a mistake."""
    if steps is not None:
        require_integer("steps", steps)
    elif minutes is None:
        minutes = DEFAULT_MINUTES
    if minutes is not None:
        settings.require_real("minutes", minutes, settings.POSITIVE)
    if eval_every is None:
        eval_every = 100_000 if steps is None else min(max(steps // 10, 10_000), 100_000)
    require_integer("eval_every", eval_every)
    require_seed(seed)

    trainer = _make_trainer(env, algorithm, engine, overrides)
    if steps is not None:
        trainer = _fit_warmup(trainer, steps, chosen_by_user="warmup_steps" in overrides)
    if eval_episodes is None:
        eval_episodes = default_episodes(trainer.env)
    require_integer("eval_episodes", eval_episodes)
    check_structure(trainer.env)
    require_memory(trainer)
    return Plan(trainer, seed, steps, minutes, eval_every, eval_episodes)


def default_episodes(env: Env) -> int:
    """Episodes per evaluation. Short ones are cheap and vary much, as a win rate does."""
    return 256 if (env.spec.max_steps or 0) <= 200 else 10


def require_seed(seed: int) -> None:
    """Refuse a seed that JAX would silently wrap around to another."""
    require_integer("seed", seed, minimum=0)
    if seed >= 2**32:
        raise ValueError(f"seed must be below 2**32, not {seed}")


def _make_trainer(
    env: str | Env, algorithm: str | Algorithm, engine: str, overrides: dict[str, Any]
) -> Trainer:
    if isinstance(env, str):
        env = make(env, engine=engine)
    elif engine != "auto":
        raise ValueError("engine goes with an env id; for an env object, pass it to envs.make")
    trainer = make_trainer(env, algorithm, **overrides)
    for name, value in settings.values(trainer.algorithm).items():
        if np.ndim(value):
            raise ValueError(f"{name} must be one number; to sweep it, vmap over maqac.Trainer")
    if env.spec.max_steps is None:
        raise ValueError("evaluation needs episodes that end: wrap the env in TimeLimit")
    return trainer


def _fit_warmup(trainer: Trainer, steps: int, *, chosen_by_user: bool) -> Trainer:
    """Leave a short run some steps to learn in."""
    if not chosen_by_user:
        half = steps // 2 // trainer.num_envs * trainer.num_envs
        return trainer.replace(warmup_steps=min(trainer.warmup_steps, half))
    if trainer.warmup_iterations * trainer.num_envs >= steps:
        raise ValueError(
            f"warmup_steps ({trainer.warmup_steps}) leaves none of the {steps} steps for "
            "learning; lower it or raise steps"
        )
    return trainer
