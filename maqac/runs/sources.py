"""What a run takes over from the data and the policy that it starts from."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax

from maqac import settings
from maqac.defaults import hardware
from maqac.defaults.tuned import DEFAULT_ENV
from maqac.learners import Algorithm, registry
from maqac.learners.bc import ACTOR_SETTINGS
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.files import parsing
from maqac.runs.config.reading import Config
from maqac.runs.config.record import FILENAME, StoredRun
from maqac.runs.loading import load
from maqac.runs.options import Options
from maqac.training.policy import Policy
from maqac.training.trainer import Trainer
from maqac_envs import Env
from maqac_envs.adapters.jaxmarl_tasks import SIMULATOR
from maqac_envs.files import user_path
from maqac_envs.fingerprints import fingerprint
from maqac_envs.records import FROM_PYTHON
from maqac_envs.registry import TASKS, make_given
from maqac_envs.tasks import task_of, teams_of
from maqac_rollout.converters import minari_envs
from maqac_rollout.data_sources import read_data, recorded_envs
from maqac_rollout.datasets import storable_options
from maqac_rollout.packing import Packed, pack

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
    origins = _origins(id, data, init)
    named = [origin for origin in origins if origin.env.id or (origin.env.source and not id)]
    chosen = [origin for origin in named if id in (None, origin.env.id)]
    if not chosen:
        return make_given(id or DEFAULT_ENV, engine, options)
    path, env = chosen[0]
    anew = ("engine", SIMULATOR) if env.id in TASKS else ("engine",)
    inherited = {name: value for name, value in env.options.items() if name not in anew}
    if "recordings" in options:  # which may need more
        inherited.pop("slots", None)
    wrappers = [] if id in TASKS else env.wrappers  # whoever names a task means the task
    env = dataclasses.replace(env, options=inherited, wrappers=wrappers)
    return env.make(str(path), id, engine, options)


def require_same_actions(env: Env, data: Any, init: Any) -> None:
    """Refuse a source whose actions have the env's shape, but another meaning."""
    if (task := task_of(env)) is None:
        return
    options = storable_options(task.options)
    for path, origin in _origins(task.id, data, init):
        for name in _ACTION_OPTIONS if origin.id == task.id else ():
            if origin.options.get(name) != options.get(name):
                raise ValueError(
                    f"{path} was made with {name}={origin.options.get(name)}, and the env "
                    f"has {options.get(name)}; its actions would mean something else"
                )


def trained_on(data: Any, init: Any) -> list[Any]:
    """All the data that a run learns from, that of its initial policy included."""
    if not isinstance(init, str | os.PathLike) or not user_path(init).is_dir():
        return [data]
    stored = StoredRun.read(user_path(init) / FILENAME)
    return [data, stored.data, stored.env.options]


def _origins(id: str | None, data: Any, init: Any) -> list[_Origin]:
    """An env that the user's `id` stands for goes by that name."""
    origins = []
    if isinstance(init, str | os.PathLike):
        env = Config.read(user_path(init)).env
        if minari_envs.names(id, env.id) and env.source == env.id:
            env = dataclasses.replace(env, id=id, source=id)
        origins, id = [_Origin(Path(init), env)], id or env.title
    recorded = []
    for path, written in recorded_envs(data, id) if isinstance(data, str | os.PathLike) else ():
        with parsing(path):
            recorded.append(_Origin(path, StoredEnv.parse(written)))
    return recorded + origins


def init_settings(
    init: Folder | Policy | None, env: Env, algorithm: registry.Resolved, overrides: dict[str, Any]
) -> dict[str, Any]:
    """The policy, and the settings with which the class `algorithm` has an actor like it."""
    if init is None:
        return {}
    policy = _initial_policy(init, algorithm)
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
    if not policy.teams and len(set(teams_of(env))) > 1:
        chosen["separate_teams"] = False
    if "history" not in overrides:
        chosen["views"] = policy.views
    if isinstance(algorithm, type):
        source = settings.values(policy.algorithm)
        declared = settings.declared(algorithm)
        shared = (*_MEMORY_SETTINGS, *(ACTOR_SETTINGS if overrides.get("model") is None else ()))
        chosen |= {name: source[name] for name in shared if name in source and name in declared}
        suited: dict[str, Any] = {"critic_warmup": _CRITIC_WARMUP, "epsilon_updates": 0.0}
        if not env.spec.discrete:  # new critics of discrete actions need their short start
            suited["horizon_updates"] = 0
        if overrides.get("model") is None:
            suited["network"] = "entities" if policy.algorithm.reads_entities else "mlp"
            suited["actor_layer_norm"] = source.get("actor_layer_norm", False)
            suited |= {name: source[name] for name in source.keys() & {"entity_width"}}
        chosen |= {name: x for name, x in suited.items() if name in registry.inherited(algorithm)}
    return chosen


def _initial_policy(init: Folder | Policy, algorithm: registry.Resolved) -> Policy:
    """The new run's learner serves to open `init`, if that was trained with the same class."""
    if isinstance(init, Policy):
        return init
    if not isinstance(init, str | os.PathLike):
        raise ValueError(f"init must be a run folder or a Policy, not {type(init).__name__}")
    if len((config := Config.read(user_path(init))).cells) > 1:
        raise ValueError(
            f"{init} is a sweep, and init takes one policy; in Python, pass "
            f"init=maqac.load({os.fspath(init)!r}, cell=K) to maqac.train"
        )
    stored, kind = config.learner, registry.class_of(algorithm)
    if stored.source is not None and stored.is_of(kind):
        return load(init, algorithm=kind)
    if stored.source is not None and stored.known_class() is None:
        raise ValueError(
            f"{init} has an algorithm of your own, {stored.title}, and maqac imports nothing that "
            "a file names; register it, install a package with its entry point, or in Python "
            "pass init=maqac.load(folder, algorithm=...)"
        )
    return load(init)


def with_data(trainer: Trainer, options: Options, *, grow: bool, check: bool) -> Trainer:
    """With `grow`, the replay keeps all its room for new rows. `check` reads their values."""
    if options.data is None:
        if trainer.experience.needs_data:
            raise ValueError(
                f"{type(trainer.algorithm).__name__} learns from a dataset; give data, a folder "
                "from `maqac expert`, rollout.save_dataset or Minari, or an .npz file of arrays"
            )
        return trainer
    packed = packed_data(options, trainer.env, check=check)
    if host := hardware.host_device():  # a program reads JAX's buffers in place, and copies NumPy's
        packed = jax.device_get(jax.device_put(packed, host))
    # A learner that reads data beside its own rows keeps the two apart.
    is_apart = trainer.experience.needs_data and trainer.experience.steps
    room = packed.rows.timestep.last.size if grow and not is_apart else 0
    trainer = trainer.replace(data=packed, replay_size=trainer.replay_size + room)
    trainer.validate()
    return trainer


def packed_data(options: Options, env: Env, *, check: bool = False) -> Packed:
    return pack(read_data(options.data, env, check=check, clip_actions=options.clip_actions))


def fingerprints(data: Any, init: Any, algorithm: Algorithm) -> dict[str, str]:
    """Those of packed rows and of a policy's weights, which are the same wherever they lie."""
    found = {} if data is None else {"data": data}
    if init is not None:
        policy = _initial_policy(init, algorithm)
        found["init"] = policy.learner, policy.normalizer
    return {name: fingerprint(jax.tree.leaves(arrays)) for name, arrays in found.items()}
