"""What a run takes over from the folders that it starts from."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from maqac import settings
from maqac.defaults.tuned import DEFAULT_ENV
from maqac.learners import registry
from maqac.learners.bc import ACTOR_SETTINGS
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.reading import FROM_PYTHON, Config
from maqac.runs.loading import load
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.adapters.jaxmarl_tasks import SIMULATOR
from maqac_envs.archives import entry_paths, read_archive
from maqac_envs.files import user_path
from maqac_envs.registry import TASKS, make_for_training, training_options
from maqac_envs.tasks import tuned_task
from maqac_rollout.datasets import storable_options
from maqac_rollout.outside.minari_datasets import recorded_env
from maqac_rollout.outside.paths import is_outside

Folder = str | os.PathLike[str]

# Updates in which random critics catch up with a trained actor, which they would else undo.
_CRITIC_WARMUP = 5000
_MEMORY_SETTINGS = ("memory", "memory_width")
# Options that change what an action means but no shape, so that a mismatch would go unnoticed.
_ACTION_OPTIONS = ("max_acceleration", "partition", "signed_actions")


class _Origin(NamedTuple):
    """The env behind a dataset's entry or a run."""

    path: Path
    env: StoredEnv


def where(source: Any) -> str | None:
    """What `config.json` says of a source: its folder, if it came from one."""
    if isinstance(source, str | os.PathLike):
        return str(user_path(source).resolve())
    return None if source is None else FROM_PYTHON


def make_env(id: str | None, engine: str, options: dict[str, Any], data: Any, init: Any) -> Env:
    """The task `id`, by default the one behind `data` or `init`, with the options that it had."""
    origins = _origins(data, init)
    named = [origin for origin in origins if origin.env.id or (origin.env.source and not id)]
    chosen = [origin for origin in named if id in (None, origin.env.id)]
    if not chosen:
        if id is None and isinstance(data, str | os.PathLike) and is_outside(user_path(data)):
            raise ValueError(
                f"{data} does not say how to make its env; give env, as in gymnasium:Pendulum-v1"
            )
        return make_for_training(id or DEFAULT_ENV, engine, options)
    path, env = chosen[0]
    anew = ("engine", SIMULATOR) if env.id in TASKS else ("engine",)
    inherited = {name: value for name, value in env.options.items() if name not in anew}
    if "recordings" in options:  # which may need more
        inherited.pop("slots", None)
    wrappers = [] if id in TASKS else env.wrappers  # whoever names a task means the task
    env = dataclasses.replace(env, options=inherited, wrappers=wrappers)
    options = options | training_options(env.id, inherited | options)
    return env.make(str(path), id, engine, options)


def require_same_actions(env: Env, data: Any, init: Any) -> None:
    """Refuse a source whose actions have the env's shape, but another meaning."""
    if (task := tuned_task(env)) is None:
        return
    options = storable_options(task.options)
    for path, origin in _origins(data, init):
        for name in _ACTION_OPTIONS if origin.id == task.id else ():
            if origin.options.get(name) != options.get(name):
                raise ValueError(
                    f"{path} was made with {name}={origin.options.get(name)}, and the env "
                    f"has {options.get(name)}; its actions would mean something else"
                )


def _origins(data: Any, init: Any) -> list[_Origin]:
    origins = _data_origins(data) if isinstance(data, str | os.PathLike) else []
    if isinstance(init, str | os.PathLike):
        config = Config.read(user_path(init))
        origins.append(_Origin(Path(init), config.env))
    return origins


def _data_origins(data: Folder) -> list[_Origin]:
    if is_outside(path := user_path(data)):
        if not path.is_dir() or (recorded := recorded_env(path)) is None:
            return []
        name, options = recorded
        return [_Origin(path, StoredEnv(id=name, source=name, options=options, wrappers=[]))]
    origins = []
    for path in entry_paths(data):
        archive = read_archive(path)
        with archive.parsing():
            options = dict(archive.meta["env"]["options"])
            if "recording" in archive.meta["info"]:  # traffic is driven on these same scenes
                options["recordings"] = where(data)
            env = StoredEnv.parse({**archive.meta["env"], "options": options})
        origins.append(_Origin(path, env))
    return origins


def init_settings(
    init: Folder | Policy | None, algorithm: registry.Resolved, overrides: dict[str, Any]
) -> dict[str, Any]:
    """The policy, and the settings with which the class `algorithm` has an actor like it."""
    if init is None:
        return {}
    if not isinstance(init, str | os.PathLike | Policy):
        raise ValueError(f"init must be a run folder or a Policy, not {type(init).__name__}")
    if not isinstance(init, Policy) and len(Config.read(user_path(init)).cells) > 1:
        raise ValueError(
            f"{init} is a sweep, and init takes one policy; in Python, pass "
            f"init=maqac.load({os.fspath(init)!r}, cell=K) to maqac.train"
        )
    policy = init if isinstance(init, Policy) else _initial_policy(init, algorithm)
    theirs = getattr(policy.algorithm, "memory", "none")
    if "memory" in registry.inherited(algorithm) and overrides.get("memory", theirs) != theirs:
        raise ValueError(
            f"the initial actor has memory={theirs}, so it does not fit a learner with "
            f"memory={overrides['memory']}; leave out memory or init"
        )
    chosen: dict[str, Any] = {
        "initial_policy": policy,
        "normalize_observations": policy.normalizer.agent_state is not None,
    }
    if "history" not in overrides:
        chosen["views"] = policy.views
    if isinstance(algorithm, type):
        source = settings.values(policy.algorithm)
        declared = settings.declared(algorithm)
        shared = (*_MEMORY_SETTINGS, *(ACTOR_SETTINGS if overrides.get("model") is None else ()))
        chosen |= {name: source[name] for name in shared if name in source and name in declared}
        suited: dict[str, Any] = {"critic_warmup": _CRITIC_WARMUP, "epsilon_updates": 0.0}
        if overrides.get("model") is None:
            suited["network"] = "entities" if policy.algorithm.reads_entities else "mlp"
            suited["actor_layer_norm"] = source.get("actor_layer_norm", False)
            suited |= {name: source[name] for name in source.keys() & {"entity_width"}}
        chosen |= {name: x for name, x in suited.items() if name in registry.inherited(algorithm)}
    return chosen


def _initial_policy(init: Folder, algorithm: registry.Resolved) -> Policy:
    """The new run's learner serves to open `init`, if that was trained with the same class."""
    stored, kind = Config.read(user_path(init)).learner, registry.class_of(algorithm)
    if stored.source is not None and stored.is_of(kind):
        return load(init, algorithm=kind)
    if stored.source is not None and stored.known_class() is None:
        raise ValueError(
            f"{init} has an algorithm of your own, {stored.title}, and maqac imports nothing that "
            "a file names; register it, install a package with its entry point, or in Python "
            "pass init=maqac.load(folder, algorithm=...)"
        )
    return load(init)
