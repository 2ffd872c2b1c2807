"""The learner and the settings that each task is trained with, from the tables of `recipes.py`."""

import dataclasses
import re
from math import inf
from typing import Any

import jax
import numpy as np

from maqac import settings
from maqac.defaults import hardware, presets, recipes
from maqac.defaults.recipes import TUNED as TUNED
from maqac.defaults.unused import unused_settings as unused_settings
from maqac.experience import Experience, Rollouts, Sequences
from maqac.learners import ALGORITHMS, GAIL, ISAC, MADDPG, MASAC, MATD3, VDN, Algorithm, registry
from maqac.learners.model_checks import MODEL_SETTINGS
from maqac.learners.subclassing import require_overrides
from maqac.training.trainer import Trainer, steps_per_iteration
from maqac_envs import Env
from maqac_envs.mujoco.base import Robot
from maqac_envs.registry import make_given
from maqac_envs.tasks import Task, is_built_in, layers, tuned_task
from maqac_envs.validation import MAX_STEPS, require_integer, require_known

DEFAULT_ENV = "mamujoco-halfcheetah-2x3"
DEFAULT_ALGORITHM = "masac"

# A task's tuned values for these rely on one another.
_WITH_BINS = ("critic_bins", "twin_critic", "actor_width", "critic_width", "critic_depth")
_FEWEST_ROWS = 32  # of replay for each env
# With another value for this setting, the learner would be another method.
_ESSENTIAL = ((ISAC, "value_per"), (MATD3, "twin_critic"), (MADDPG, "actor_delay"))


def make_trainer(
    env: str | Env = DEFAULT_ENV,
    algorithm: registry.Learner | None = None,
    *,
    preset: str = "auto",
    steps: int | None = None,
    **overrides: Any,
) -> Trainer:
    """The `Trainer` that `maqac train` uses, with the task's settings.

    Args:
        env: a task id, "module:attr" or an env. Wrappers keep a task's settings.
        algorithm: a name, "module:attr" or a class; or an instance, whose settings stay untuned.
            By default "masac", or the learner that does best on the task, if that is another.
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
    **overrides: Any,
) -> Trainer:
    """As `make_trainer`, for `overrides` that may have no effect, as those of a stored run may."""
    algorithm = None if algorithm is None else registry.resolve(algorithm)
    env = make_given(env, "auto", {}) if isinstance(env, str) else env
    algorithm = registry.resolve(default_algorithm(env)) if algorithm is None else algorithm
    preset = presets.resolve(preset, env)
    if steps is not None:
        require_integer("steps", steps, maximum=MAX_STEPS)
    for name in overrides:
        _require_setting(name, registry.class_of(algorithm))
    learner = registry.build(algorithm, overrides)
    settings.validate(learner)
    require_overrides(learner)
    is_given = isinstance(algorithm, Algorithm)
    tuned = _tuned_for(env, learner, preset, overrides, is_given=is_given)
    if not is_given:
        inherited = {name: tuned[name] for name in registry.inherited(algorithm) if name in tuned}
        learner = registry.build(algorithm, inherited | overrides)
    trainer = Trainer(env, learner, **_those_of(Trainer, tuned | overrides))
    trainer = _sized(trainer, preset, steps, tuned, overrides)
    trainer.validate()
    return trainer


def default_algorithm(env: Env) -> str:
    """The name of the learner for a user who names none."""
    # What `from_jaxmarl` makes had masac for its default before it had an id.
    if not isinstance(env, Task) or not is_built_in(env) or isinstance(env.env, Task):
        return DEFAULT_ALGORITHM
    return recipes.BEST_LEARNER.get(env.id if env.spec.discrete else "", DEFAULT_ALGORITHM)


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


def table_entry(
    env_id: str, learner: Algorithm, *, entities: bool | None = None, continuous: bool = False
) -> dict[str, Any]:
    """The task's settings for a learner of this kind; by default the task decides on `entities`."""
    experience = learner.experience()
    own = getattr(experience, "own", experience)
    needs_entities = "network" in recipes.TUNED_FOR_SOFT.get(env_id, {})
    tables = [TUNED]
    if isinstance(own, Rollouts):
        tables = [recipes.TUNED_ON_POLICY]
    elif isinstance(learner, VDN):
        tables.insert(0, recipes.TUNED_FOR_VALUES)
    elif continuous and env_id in recipes.TUNED_CONTINUOUS:
        tables = [recipes.TUNED_CONTINUOUS]
    elif (
        not continuous and isinstance(learner, MASAC) and not (needs_entities and entities is False)
    ):
        tables.insert(0, recipes.TUNED_FOR_SOFT)
    entry = next((table[env_id] for table in tables if env_id in table), {})
    if isinstance(learner, GAIL):
        entry = {name: x for name, x in entry.items() if name not in recipes.NOT_FOR_GAIL}
        entry |= recipes.TUNED_FOR_GAIL.get(env_id, {})
    unfit = [name for kind, name in _ESSENTIAL if isinstance(learner, kind)]
    unfit += ["network"] if entities is False else []
    entry = {name: x for name, x in entry.items() if name not in unfit}
    return entry | (recipes.TUNED_WITH_MEMORY.get(env_id, {}) if isinstance(own, Sequences) else {})


def _tuned_for(
    env: Env, learner: Algorithm, preset: str, overrides: dict[str, Any], *, is_given: bool
) -> dict[str, Any]:
    """The task's settings, without those that the device or the user's choices rule out."""
    task = tuned_task(env)
    row, options = (str(task.tuned_as), task.options) if task else (_own_row(env), {})
    # Rounding to bfloat16 saves a CPU arithmetic. Networks this small leave an accelerator idle.
    unfit = [] if preset == "cpu" and hardware.has_bfloat16() else ["precision"]
    if _has_own_model(learner):
        unfit += [*MODEL_SETTINGS, "critic_sees_global_state"]
    if options.get("obs") == "rgb":  # whose rows are large, and slow to make
        unfit += ["num_envs", "updates_per_step", "replay_size"]
    given = _given_weights(overrides)
    # An actor for each agent would give its output bias a second axis.
    biases = ("actor.output.bias", "actor.params.output.bias")
    if any(np.ndim(x) == 1 for name, x in given.items() if name.endswith(biases)):
        unfit += ["share_actor"]
    entities = None if _suits_entities(env, learner, overrides) else False
    if is_given or "network" in overrides:
        entities = learner.reads_entities
    elif given:
        entities = any(".embed_" in name for name in given)
    continuous = not env.spec.discrete and options.get("action_type") is not None
    entry = table_entry(row, learner, entities=entities, continuous=continuous)
    shown = {name: x for name, x in _sizes_in(given).items() if name in entry}
    if (
        not shown.get("critic_bins", _suits_bins(env, learner, overrides))
        and "critic_bins" in entry
    ):
        entry = {name: x for name, x in entry.items() if name not in _WITH_BINS}
    entry |= shown
    if entry and env.on_host:
        entry |= {"gamma": recipes.host_discount(env.spec.max_steps)}
    return {name: x for name, x in entry.items() if name not in unfit}


def _own_row(env: Env) -> str:
    """The row of the tables for an env of the user's, or "" if there is none."""
    is_robot = any(isinstance(layer, Robot) for layer in layers(env))
    return "robot" if is_robot and not env.spec.discrete else ""


def _sizes_in(weights: dict[str, Any]) -> dict[str, Any]:
    """The settings that these weights of a continuous model were made with, as far as they show."""
    sizes: dict[str, Any] = {}
    for name, x in weights.items():
        if name.endswith(("actor.output.kernel", "actor.params.output.kernel")):
            sizes["actor_width"] = np.shape(x)[-2]
        elif name.endswith("params.critic.q_0.output.bias"):
            sizes["critic_bins"] = 0 if np.shape(x)[-1] == 1 else np.shape(x)[-1]
            sizes["twin_critic"] = name.replace("q_0", "q_1") in weights
        elif layer := re.search(r"params\.critic\.q_0\.hidden_(\d+)\.kernel$", name):
            sizes["critic_width"] = np.shape(x)[-1]
            sizes["critic_depth"] = max(sizes.get("critic_depth", 0), int(layer[1]) + 1)
    return sizes


def _suits_entities(env: Env, learner: Algorithm, overrides: dict[str, Any]) -> bool:
    """Whether the learner can be trusted to see the env's entities where its spec has them."""
    is_ours = all(type(layer).__module__.startswith("maqac_envs.") for layer in layers(env))
    is_viewed = overrides.get("views") is not None or overrides.get("history", 1) != 1
    return bool(env.spec.entities) and is_ours and not is_viewed and not _has_own_model(learner)


def _suits_bins(env: Env, learner: Algorithm, overrides: dict[str, Any]) -> bool:
    """Bins are for continuous actions, and for our own critic's loss on the env's rewards."""
    if "critic_bins" in overrides or "critic_bins" not in registry.inherited(type(learner)):
        return bool(getattr(learner, "critic_bins", 0))
    is_ours = registry.is_ours(learner, "critic_loss") and not isinstance(learner, GAIL)
    return is_ours and not env.spec.discrete


def _has_own_model(learner: Algorithm) -> bool:
    if getattr(learner, "model", None) is not None:
        return True
    return hasattr(learner, "make_model") and not registry.is_ours(learner, "make_model")


def _given_weights(overrides: dict[str, Any]) -> dict[str, Any]:
    """Those that the learner is to start from, by their paths."""
    source = getattr(overrides.get("initial_policy"), "learner", None)
    leaves = jax.tree.leaves_with_path((source, overrides.get("initial_params")))
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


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
