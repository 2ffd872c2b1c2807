"""The settings that each task is trained with, where they differ from the classes' defaults."""

from typing import Any

from maqac import settings
from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.trainer import Trainer
from maqac_envs import Env, make
from maqac_envs.registry import Task
from maqac_envs.validation import require_known

DEFAULT_ENV = "mamujoco-halfcheetah-2x3"
DEFAULT_ALGORITHM = "masac"

_DISCRETE: dict[str, Any] = {
    "num_envs": 64,
    "updates_per_step": 2,
    "critic_action": "own",
    "critic_sees_agent_state": True,
}
_SMAX = _DISCRETE | {"n_step": 5, "tau": 0.02, "target_entropy_fraction": 0.2}

TUNED: dict[str, dict[str, Any]] = {
    "smax-3m": _SMAX,
    "smax-2s3z": _SMAX,
    "smax-3s5z": _SMAX | {"replay_size": 50_000},
    "smax-5m_vs_6m": _SMAX,
    "mpe-simple-spread": _DISCRETE | {"gamma": 0.9, "value_per": "team"},
}


def make_trainer(
    env: str | Env = DEFAULT_ENV, algorithm: str | Algorithm = DEFAULT_ALGORITHM, **overrides: Any
) -> Trainer:
    """The `Trainer` that `maqac train` uses, with the task's tuned settings.

    Args:
        env: a task id, or an env.
        algorithm: a name, or an instance, which keeps its own settings.
        **overrides: any setting of `Trainer` or of the algorithm, by name.
    """
    if not isinstance(algorithm, Algorithm):
        require_known("algorithm", algorithm, ALGORITHMS)
    env = make(env) if isinstance(env, str) else env
    tuned = TUNED.get(env.id, {}) if isinstance(env, Task) else {}
    if not isinstance(algorithm, Algorithm):
        algorithm = ALGORITHMS[algorithm]()
        algorithm = algorithm.replace(**_those_of(algorithm, tuned))
    for name in overrides:
        _require_setting(name, algorithm)
    algorithm = algorithm.replace(**_those_of(algorithm, overrides))
    trainer = Trainer(env, algorithm, **_those_of(Trainer, tuned | overrides))
    trainer.validate()
    return trainer


def _those_of(owner: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in settings.declared(owner)}


def _require_setting(name: str, algorithm: Algorithm) -> None:
    known = settings.declared(algorithm) | settings.declared(Trainer)
    owners = [key for key, kind in ALGORITHMS.items() if name in settings.declared(kind)]
    if owners and name not in known:
        raise ValueError(
            f"{type(algorithm).__name__} has no setting {name}; it is for {', '.join(owners)}"
        )
    require_known("setting", name, known)
