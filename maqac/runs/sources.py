"""What a run takes over from the folders that it starts from."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from maqac import settings
from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.algorithms.bc import ACTOR_SETTINGS
from maqac.runs.config.reading import FROM_PYTHON, Config
from maqac.runs.loading import load
from maqac.training.policy import Policy
from maqac.tuned import DEFAULT_ENV
from maqac_envs import Env, make
from maqac_envs.archives import entry_paths, read_archive
from maqac_envs.registry import Task
from maqac_rollout.datasets import storable_options

Folder = str | os.PathLike[str]

# Updates in which random critics catch up with a trained actor, which they would else undo.
_CRITIC_WARMUP = 5000
_MEMORY_SETTINGS = ("memory", "memory_width")
# Options that change what an action means but no shape, so that a mismatch would go unnoticed.
_ACTION_OPTIONS = ("max_acceleration", "partition")


class _Origin(NamedTuple):
    """The env behind a dataset's entry or a run."""

    path: Path
    id: str | None
    options: dict[str, Any]


def where(source: Any) -> str | None:
    """What `config.json` says of a source: its folder, if it came from one."""
    if isinstance(source, str | os.PathLike):
        return str(Path(source).expanduser().resolve())
    return None if source is None else FROM_PYTHON


def make_env(id: str | None, engine: str, options: dict[str, Any], data: Any, init: Any) -> Task:
    """The task `id`, by default the one behind `data` or `init`, with the options that it had."""
    origins = _origins(data, init)
    id = id or next((origin.id for origin in origins if origin.id), DEFAULT_ENV)
    inherited = next((origin.options for origin in origins if origin.id == id), {})
    inherited = {name: value for name, value in inherited.items() if name != "engine"}
    if "recordings" in options:  # which may need more
        inherited.pop("slots", None)
    return make(id, engine=engine, **inherited | options)


def require_same_actions(env: Env, data: Any, init: Any) -> None:
    """Refuse a source whose actions have the env's shape, but another meaning."""
    if not isinstance(env, Task):
        return
    options = storable_options(env.options)
    for origin in _origins(data, init):
        for name in _ACTION_OPTIONS if origin.id == env.id else ():
            if origin.options.get(name) != options.get(name):
                raise ValueError(
                    f"{origin.path} was made with {name}={origin.options.get(name)}, and the env "
                    f"has {options.get(name)}; its actions would mean something else"
                )


def _origins(data: Any, init: Any) -> list[_Origin]:
    origins = []
    for path in entry_paths(data) if isinstance(data, str | os.PathLike) else []:
        archive = read_archive(path)
        with archive.parsing():
            id, options = archive.meta["env"]["id"], dict(archive.meta["env"]["options"])
            if "recording" in archive.meta["info"]:  # traffic is driven on these same scenes
                options["recordings"] = where(data)
        origins.append(_Origin(path, id, options))
    if isinstance(init, str | os.PathLike):
        config = Config.read(Path(init).expanduser())
        origins.append(_Origin(Path(init), config.env_id, config.env_options))
    return origins


def init_settings(
    init: Folder | Policy | None, algorithm: str | Algorithm, overrides: dict[str, Any]
) -> dict[str, Any]:
    """The policy, and the settings with which a learner named `algorithm` has an actor like it."""
    if init is None:
        return {}
    if not isinstance(init, str | os.PathLike | Policy):
        raise ValueError(f"init must be a run folder or a Policy, not {type(init).__name__}")
    if not isinstance(init, Policy) and len(Config.read(Path(init).expanduser()).cells) > 1:
        raise ValueError(
            f"{init} is a sweep, and init takes one policy; in Python, pass "
            f"init=maqac.load({os.fspath(init)!r}, cell=K) to maqac.train"
        )
    policy = init if isinstance(init, Policy) else load(init)
    chosen: dict[str, Any] = {
        "initial_policy": policy,
        "normalize_observations": policy.normalizer.agent_state is not None,
    }
    if "history" not in overrides:
        chosen["views"] = policy.views
    if isinstance(algorithm, str) and algorithm in ALGORITHMS:
        source = settings.values(policy.algorithm)
        if overrides.get("model") is None:
            chosen |= {name: source[name] for name in ACTOR_SETTINGS if name in source}
        declared = settings.declared(ALGORITHMS[algorithm])
        chosen |= {n: source[n] for n in _MEMORY_SETTINGS if n in source and n in declared}
        if "critic_warmup" in declared:
            chosen["critic_warmup"] = _CRITIC_WARMUP
    return chosen
