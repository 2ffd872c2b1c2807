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

_SMAX: dict[str, Any] = {}

TUNED: dict[str, dict[str, Any]] = {}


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
