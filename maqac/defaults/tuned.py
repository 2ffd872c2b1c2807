"""A trainer with the recipe's settings, as far as the device and the user's choices allow."""

import dataclasses
import itertools
import re
from math import gcd, inf
from typing import Any

import jax
import numpy as np

from maqac import settings
from maqac.defaults import hardware, presets, recipes
from maqac.defaults.unused import unused_settings as unused_settings
from maqac.experience import Experience
from maqac.learners import ALGORITHMS, Algorithm, registry
from maqac.learners.model_checks import MODEL_SETTINGS
from maqac.learners.subclassing import require_overrides
from maqac.training.trainer import Trainer, steps_per_iteration
from maqac_envs import Env, EnvSpec
from maqac_envs.checker import observation_of
from maqac_envs.copies import without_copies
from maqac_envs.hosted.env import copies_at_once
from maqac_envs.registry import make_given
from maqac_envs.tasks import layers, task_of
from maqac_envs.validation import MAX_STEPS, require_integer, require_known

DEFAULT_ENV = "mamujoco-halfcheetah-2x3"
DEFAULT_ALGORITHM = "masac"

_FEWEST_ROWS = 32  # of replay for each env


def make_trainer(
    env: str | Env = DEFAULT_ENV,
    algorithm: registry.Learner | None = None,
    *,
    preset: str = "auto",
    steps: int | None = None,
    **overrides: Any,
) -> Trainer:
    """The `Trainer` that `maqac train` uses, with the default settings for this env and learner.

    Args:
        env: a task id, "module:attr" or an env.
        algorithm: a name, "module:attr" or a class; or an instance, whose settings stay untuned.
            By default "masac".
        preset: whose settings to take: "cpu", "accelerator", or "auto" to follow the device.
        steps: the env steps that you will train for. The accelerator preset has fewer envs for a
            short run; without this, it is sized for a long one.
        **overrides: any setting of `Trainer` or of the algorithm by name, `model` and
            `initial_params` included.
    """
    trainer = build_trainer(env, algorithm, preset=preset, steps=steps, **overrides)
    usual = settings.declared(trainer) | settings.declared(trainer.algorithm)
    for name, reason in unused_settings(trainer).items():
        if name in overrides and np.any(overrides[name] != usual[name].default):
            raise ValueError(f"{name} would change nothing: {reason}")
    return trainer


def build_trainer(
    env: str | Env,
    algorithm: registry.Learner | None,
    *,
    preset: str,
    steps: int | None,
    is_resumed: bool = False,
    **overrides: Any,
) -> Trainer:
    """As `make_trainer`, for `overrides` that may have no effect, as those of a stored run may.

    A setting that a resumed run does not name is newer than the run, so it gets no tuned value.
    """
    algorithm = registry.resolve(DEFAULT_ALGORITHM if algorithm is None else algorithm)
    env = make_given(env, "auto", {}) if isinstance(env, str) else env
    preset = presets.resolve(preset, env)
    if steps is not None:
        require_integer("steps", steps, maximum=MAX_STEPS)
    for name in overrides:
        _require_setting(name, registry.class_of(algorithm))
    learner = registry.build(algorithm, overrides)
    settings.validate(learner)
    require_overrides(learner)
    tuned = {} if is_resumed else _tuned_for(env, learner, preset, overrides)

    def built(values: dict[str, Any]) -> Trainer:
        names = [] if isinstance(algorithm, Algorithm) else registry.inherited(algorithm)
        own = {name: values[name] for name in names if name in values}
        learner = registry.build(algorithm, own | overrides)
        return Trainer(env, learner, **_those_of(Trainer, values | overrides))

    sized = _sizes(built(tuned), preset, steps, tuned, overrides)
    shown = {} if _has_own_model(learner) else _sizes_in(_given_weights(overrides), env.spec)
    trainer = built(tuned | sized | shown)
    trainer.validate()
    return trainer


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


def _tuned_for(
    env: Env, learner: Algorithm, preset: str, overrides: dict[str, Any]
) -> dict[str, Any]:
    """The recipe, without what the device or the user's choices rule out."""
    found = recipes.recipe(learner, _facts(env), task.id if (task := task_of(env)) else None)
    # Rounding to bfloat16 saves a CPU arithmetic. Networks this small leave an accelerator idle.
    unfit = [] if preset == "cpu" and hardware.has_bfloat16() else ["precision"]
    if _has_own_model(learner):
        unfit += [*MODEL_SETTINGS, "critic_sees_global_state", "history"]
    if not _keeps_entities(env) or overrides.get("views") or overrides.get("history", 1) != 1:
        unfit += ["network"]
    # It then holds from the first update on. Discrete critics need their short start to be stable.
    if "gamma" in overrides and not env.spec.discrete:
        unfit += ["first_horizon", "horizon_updates"]
    if "views" in overrides or _given_weights(overrides):
        unfit += ["history"]
    if "minibatches" in found and isinstance(count := overrides.get("num_envs"), int):
        has_memory = getattr(learner, "memory", "none") != "none"  # then each holds whole envs
        found["minibatches"] = gcd(found["minibatches"], count if has_memory else 0)
    return {name: x for name, x in found.items() if name not in unfit}


def _facts(env: Env) -> recipes.Facts:
    if not isinstance(env, Env):
        raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {env!r}")
    obs = jax.eval_shape(lambda x: without_copies(env, x), observation_of(env))
    return recipes.Facts.of(env.spec, (obs.agent_state, obs.global_state), on_host=env.on_host)


def _sizes_in(weights: dict[str, Any], spec: EnvSpec) -> dict[str, Any]:
    """The settings that these weights were made with, as far as they show."""
    network = "entities" if any(".embed_" in name for name in weights) else "mlp"
    sizes: dict[str, Any] = {"network": network} if weights else {}
    for name, x in weights.items():
        if name.endswith(("actor.output.kernel", "actor.params.output.kernel")):
            sizes["actor_width"] = np.shape(x)[-2]
            sizes["share_actor"] = np.ndim(x) == 2
        elif kind := re.search(r"encoder\.(Conv|patches)_0\.kernel$", name):
            sizes["encoder_kind"] = "patches" if kind[1] == "patches" else "convolutions"
        elif name.endswith("params.critic.q_0.output.bias"):
            sizes["critic_bins"] = 0 if spec.discrete or np.shape(x)[-1] == 1 else np.shape(x)[-1]
            sizes["twin_critic"] = name.replace("q_0", "q_1") in weights
        elif layer := re.search(r"params\.critic\.q_0\.hidden_(\d+)\.kernel$", name):
            sizes["critic_width"] = np.shape(x)[-1]
            sizes["critic_depth"] = max(sizes.get("critic_depth", 0), int(layer[1]) + 1)
    return sizes


def _keeps_entities(env: Env) -> bool:
    """A wrapper of the user's may have moved the entities, unless it declares them anew."""
    return all(
        type(outer).__module__.startswith("maqac_envs.")
        or outer.spec.entities != inner.spec.entities
        for outer, inner in itertools.pairwise(layers(env))
    )


def _has_own_model(learner: Algorithm) -> bool:
    if getattr(learner, "model", None) is not None:
        return True
    return hasattr(learner, "make_model") and not registry.is_ours(learner, "make_model")


def _given_weights(overrides: dict[str, Any]) -> dict[str, Any]:
    """Those that the learner is to start from, by their paths."""
    source = getattr(overrides.get("initial_policy"), "learner", None)
    leaves = jax.tree.leaves_with_path((source, overrides.get("initial_params")))
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _sizes(
    trainer: Trainer,
    preset: str,
    steps: int | None,
    tuned: dict[str, Any],
    overrides: dict[str, Any],
) -> dict[str, int]:
    """As many envs as suit the preset and fit into the replay, and the sizes that go with them."""
    settings.validate(trainer)
    experience, num_envs = trainer.experience, trainer.num_envs
    if not isinstance(experience, Experience):
        return {}  # for `validate` to refuse
    is_large = preset == "accelerator" and experience.steps > 0
    rows = max(_FEWEST_ROWS, experience.fewest_rows(trainer.sizes))
    room = inf if "replay_size" in experience.unused else overrides.get("replay_size", inf)
    if "num_envs" not in overrides:
        if is_large:
            longest = trainer.env.spec.max_steps
            num_envs = presets.accelerator_envs(num_envs, steps, longest, experience.steps)
        while num_envs > Trainer.num_envs and num_envs * rows > room:
            num_envs //= 2
        num_envs += -num_envs % copies_at_once(trainer.env)
    sized = {"num_envs": num_envs, "replay_size": max(trainer.replay_size, num_envs * rows)}
    if is_large and "batch_size" not in experience.unused:
        sized |= presets.accelerator_sizes(tuned, num_envs)
    return {name: x for name, x in sized.items() if name not in experience.unused}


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
