"""The settings that each task is trained with, where they differ from the classes' defaults."""

import dataclasses
from math import inf
from typing import Any

import jax
import numpy as np

from maqac import hardware, registry, settings
from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.algorithms.base import experience_of
from maqac.algorithms.model_checks import MODEL_SETTINGS
from maqac.experience import Experience, Rollouts, Sequences
from maqac.training import presets
from maqac.training.trainer import Trainer, steps_per_iteration
from maqac_envs import Env
from maqac_envs.registry import make_for_training
from maqac_envs.tasks import tuned_task
from maqac_envs.validation import require_integer, require_known

DEFAULT_ENV = "mamujoco-halfcheetah-2x3"
DEFAULT_ALGORITHM = "masac"

_FEWEST_ROWS = 32  # of replay for each env

_DISCRETE: dict[str, Any] = {
    "num_envs": 64,
    "updates_per_step": 2,
    "critic_action": "own",
    "critic_sees_agent_state": True,
}
_LARGE_SMAX = _DISCRETE | {
    "updates_per_step": 1,
    "n_step": 5,
    "tau": 0.02,
    "target_entropy_fraction": 0.2,
}
# On a CPU, collecting and learning then take about as long as each other.
_ROBOT: dict[str, Any] = {
    "num_envs": 128,
    "updates_per_step": 8,
    "precision": "bfloat16",
    "actor_average": 2000,
}
# Without the slow fall from a high temperature, a third of the seeds settle on a slow gait.
_CHEETAH = _ROBOT | {
    "ramp_steps": 600_000,
    "tau": 0.12,
    "rate_half_life": 60_000.0,
    "initial_temperature": 0.3,
    "temperature_lr": 4e-4,
    "target_entropy_per_dim": -0.8,
}
# Noise makes it jump, and land on its back.
_ANT: dict[str, Any] = {
    "ramp_steps": 1_000_000,
    "gamma": 0.98,
    "actor_lr": 1e-3,
    "initial_temperature": 0.02,
    "target_entropy_per_dim": -1.2,
}
# Dear physics, or a gait that is hard to find, takes more updates for each step.
_THOROUGH = _ROBOT | {"num_envs": 64, "replay_size": 200_000, "rate_half_life": 40_000.0}
# With less noise, it learns to stand still.
_HOPPER = _THOROUGH | {"target_entropy_per_dim": 0.0}
# A fall does not end an episode, so long ones would fill the replay from the ground.
_UPRIGHT: dict[str, Any] = {"ramp_steps": 2_000_000, "gamma": 0.98, "n_step": 5}

TUNED: dict[str, dict[str, Any]] = {
    "mujoco-inverted-pendulum": {"ramp_steps": 400_000},
    "mujoco-reacher": {"gamma": 0.95},
    "mujoco-pusher": {"gamma": 0.95},
    "mujoco-halfcheetah": _CHEETAH,
    "mujoco-ant": _ANT | {"tau": 0.02, "critic_lr": 1e-3},
    "mujoco-hopper": _HOPPER | _UPRIGHT | {"ramp_steps": 1_000_000},
    "mujoco-walker": _UPRIGHT,
    # With one actor for both legs, some seeds settle on a slow gait.
    "mamujoco-halfcheetah-2x3": _CHEETAH | {"share_actor": False},
    # With 3-step returns, many seeds settle on a hopping gait that ends in a fall.
    "mamujoco-ant-4x2": _THOROUGH | _ANT | {"n_step": 1, "share_actor": False},
    "mamujoco-hopper-3x1": _HOPPER | {"n_step": 10, "share_actor": False},
    "mamujoco-walker-2x3": {
        **_ROBOT,
        "n_step": 5,
        "replay_size": 400_000,
        "rate_half_life": 40_000.0,
        "initial_temperature": 0.05,
        "share_actor": False,
    },
    "smax-3m": _DISCRETE | {"n_step": 2, "gamma": 0.95},
    "smax-2s3z": _LARGE_SMAX,
    "smax-3s5z": _LARGE_SMAX | {"replay_size": 50_000},
    "smax-5m_vs_6m": _LARGE_SMAX,
    "mpe-simple-spread": _DISCRETE | {"gamma": 0.9, "value_per": "team"},
    # A slot means nothing, so nothing may depend on it. The observation is scaled already.
    "traffic": {
        "agent_id": False,
        "critic_action": "own",
        "normalize_observations": False,
        "num_envs": 8,
        "batch_size": 32,
        "replay_size": 20_000,
        "warmup_steps": 1600,
    },
}

# For a learner that asks for `Sequences`, these go on top of the above.
TUNED_WITH_MEMORY: dict[str, dict[str, Any]] = {
    "smax-3m": {"sequence_length": 8, "burn_in": 4, "memory_width": 32, "actor_average": 1000},
}

# With the default bonus for entropy, the team settles early on tactics that lose one fight in five.
_SMAX_ON_POLICY: dict[str, Any] = {
    "num_envs": 64,
    "entropy_weight": 0.03,
    "actor_lr": 2e-3,
    "critic_lr": 2e-3,
    "rate_half_life": 4000.0,
}

# For a learner that asks for `Rollouts`, these take the place of the above.
TUNED_ON_POLICY: dict[str, dict[str, Any]] = {
    "mamujoco-halfcheetah-2x3": {"num_envs": 64},
    "smax-3m": _SMAX_ON_POLICY,
    "smax-2s3z": _SMAX_ON_POLICY,
    "smax-3s5z": _SMAX_ON_POLICY,
    "smax-5m_vs_6m": _SMAX_ON_POLICY,
    "traffic": {"agent_id": False, "normalize_observations": False, "num_envs": 8},
}


def make_trainer(
    env: str | Env = DEFAULT_ENV,
    algorithm: registry.Learner = DEFAULT_ALGORITHM,
    *,
    preset: str = "auto",
    steps: int | None = None,
    **overrides: Any,
) -> Trainer:
    """The `Trainer` that `maqac train` uses, with the task's settings.

    Args:
        env: a task id, "module:attr" or an env. Wrappers keep a task's settings.
        algorithm: a name, "module:attr" or a class; or an instance, whose settings stay untuned.
        preset: whose settings to take: "cpu", "accelerator", or "auto" to follow the device.
        steps: the env steps that you will train for. The accelerator preset has fewer envs for a
            short run; without this, it is sized for a long one.
        **overrides: any setting of `Trainer` or of the algorithm by name, `model` and
            `initial_params` included.
    """
    algorithm = registry.resolve(algorithm)
    env = make_for_training(env, "auto", {}) if isinstance(env, str) else env
    preset = presets.resolve(preset, env)
    if steps is not None:
        require_integer("steps", steps)
    for name in overrides:
        _require_setting(name, registry.class_of(algorithm))
    learner = registry.build(algorithm, overrides)
    settings.validate(learner)
    tuned = _tuned_for(env, learner, preset, overrides)
    if not isinstance(algorithm, Algorithm):
        inherited = {name: tuned[name] for name in registry.inherited(algorithm) if name in tuned}
        learner = registry.build(algorithm, inherited | overrides)
    trainer = Trainer(env, learner, **_those_of(Trainer, tuned | overrides))
    trainer = _sized(trainer, preset, steps, tuned, overrides)
    trainer.validate()
    for name in sorted(refused_settings(learner).intersection(overrides) - set(_options(learner))):
        raise ValueError(
            f"{registry.label(type(learner))} is on-policy and has no replay, so {name} would "
            "change nothing; leave it out"
        )
    return trainer


def refused_settings(learner: Algorithm) -> set[str]:
    """The trainer's settings that it is a mistake to give to `learner`."""
    experience = experience_of(learner)
    is_on_policy = isinstance(getattr(experience, "own", experience), Rollouts)
    return set(experience.unused) if is_on_policy else set()


def fit_warmup(trainer: Trainer, steps: int, overrides: dict[str, Any]) -> Trainer:
    """`trainer` with a warm-up that leaves some of `steps` for learning; else ValueError."""
    on_policy = "warmup_steps" in trainer.experience.unused
    if "warmup_steps" not in overrides and not on_policy:
        half = steps // 2 // trainer.num_envs * trainer.num_envs
        return trainer.replace(warmup_steps=min(trainer.warmup_steps, half))
    while (first := trainer.warmup_iterations * steps_per_iteration(trainer)) >= steps:
        if "num_envs" in overrides or trainer.num_envs <= Trainer.num_envs:
            cause = f"warmup_steps ({trainer.warmup_steps})"
            if on_policy:
                cause = f"the first rollout (num_envs * rollout_steps = {first})"
            raise ValueError(
                f"{cause} leaves none of the {steps} steps for learning; lower it or raise steps"
            )
        trainer = trainer.replace(num_envs=trainer.num_envs // 2)
    return trainer


def table_entry(env_id: str, learner: Algorithm) -> dict[str, Any]:
    """The task's settings for the kind of experience that `learner` asks for."""
    experience = experience_of(learner)
    own = getattr(experience, "own", experience)
    if isinstance(own, Rollouts):
        return TUNED_ON_POLICY.get(env_id, {})
    further = TUNED_WITH_MEMORY.get(env_id, {}) if isinstance(own, Sequences) else {}
    return TUNED.get(env_id, {}) | further


def _tuned_for(
    env: Env, learner: Algorithm, preset: str, overrides: dict[str, Any]
) -> dict[str, Any]:
    """The task's settings, without those that the device or the user's choices rule out."""
    if (task := tuned_task(env)) is None:
        return {}
    # Rounding to bfloat16 saves a CPU arithmetic. Networks this small leave an accelerator idle.
    unfit = [] if preset == "cpu" and hardware.has_bfloat16() else ["precision"]
    if getattr(learner, "model", None) is not None:
        unfit += MODEL_SETTINGS
    if task.options.get("obs") == "rgb":  # whose rows are large, and slow to make
        unfit += ["num_envs", "updates_per_step", "replay_size"]
    if _brings_shared_actor(overrides):
        unfit += ["share_actor"]
    entry = table_entry(str(task.tuned_as), learner)
    return {name: x for name, x in entry.items() if name not in unfit}


def _brings_shared_actor(overrides: dict[str, Any]) -> bool:
    """An actor for each agent would give its output bias a second axis."""
    source = getattr(overrides.get("initial_policy"), "learner", None)
    for path, x in jax.tree.leaves_with_path((source, overrides.get("initial_params"))):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name.endswith(("actor.output.bias", "actor.params.output.bias")):
            return np.ndim(x) == 1
    return False


def _sized(
    trainer: Trainer,
    preset: str,
    steps: int | None,
    tuned: dict[str, Any],
    overrides: dict[str, Any],
) -> Trainer:
    """`trainer` with as many envs as suit the preset and fit into the user's replay."""
    settings.validate(trainer)
    experience, num_envs = trainer.experience, trainer.num_envs
    if not isinstance(experience, Experience):
        return trainer  # for `validate` to refuse
    is_large = preset == "accelerator" and experience.steps > 0
    rows = max(_FEWEST_ROWS, experience.fewest_rows(trainer.sizes))
    room = inf if "replay_size" in experience.unused else overrides.get("replay_size", inf)
    if "num_envs" not in overrides:
        if is_large:
            longest = trainer.env.spec.max_steps
            num_envs = presets.accelerator_envs(num_envs, steps, longest, experience.steps)
        while num_envs > Trainer.num_envs and num_envs * rows > room:
            num_envs //= 2
    sized = presets.accelerator_sizes(tuned, num_envs, rows) if is_large else {"num_envs": num_envs}
    sized = {name: x for name, x in sized.items() if name not in experience.unused}
    return trainer.replace(**_those_of(Trainer, sized | overrides))


def _options(owner: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(owner) if f.name not in ("env", "algorithm")]


def _those_of(owner: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in _options(owner)}


def _require_setting(name: str, algorithm: type[Algorithm]) -> None:
    known = _options(algorithm) + _options(Trainer)
    owners = [key for key, kind in ALGORITHMS.items() if name in _options(kind)]
    if owners and name not in known:
        raise ValueError(
            f"{algorithm.__name__} has no setting {name}; it is for {', '.join(owners)}"
        )
    require_known("setting", name, known)
