"""Open a run folder."""

import os
from pathlib import Path
from typing import Any

import jax

from maqac.algorithms import Algorithm
from maqac.normalization import Normalizer
from maqac.policy import Policy
from maqac.runs import checkpoints
from maqac.runs.config import Config


def load(run_dir: str | os.PathLike[str], *, algorithm: Algorithm | None = None) -> Policy:
    """The policy in a run's newest checkpoint, for `rollout.collect` and `rollout.evaluate`.

    Args:
        run_dir: the folder that `maqac train` or `maqac.train` wrote.
        algorithm: needed only if the run used an algorithm class or a module of your own.
    """
    folder = Path(run_dir).expanduser()
    config = Config.read(folder)
    chosen = algorithm or config.algorithm
    if chosen is None:
        raise ValueError(
            f"{folder} was trained with an algorithm or module of your own; in Python, call "
            "maqac.load with algorithm= set to that algorithm"
        )

    def fresh() -> dict[str, Any]:
        obs = config.observation
        return {
            "learner": chosen.init(jax.random.key(0), config.spec, obs),
            "normalizer": Normalizer.create(
                obs, observations=config.normalize_observations, rewards=config.normalize_rewards
            ),
        }

    return Policy(chosen, **checkpoints.restore(checkpoints.latest(folder), jax.eval_shape(fresh)))
