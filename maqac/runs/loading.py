"""Open a run folder."""

import os
from typing import Any

import jax

from maqac import plain_fields, registry
from maqac.runs import cells
from maqac.runs.config.reading import Config
from maqac.runs.storage import checkpoints
from maqac.runs.storage.checkpoint_notes import Position
from maqac.training.normalization import Normalizer
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.files import user_path
from maqac_rollout.history import History


def load(
    run_dir: str | os.PathLike[str],
    *,
    algorithm: registry.Learner | None = None,
    env: Env | None = None,
    cell: int | None = None,
) -> Policy:
    """The policy in a run's newest checkpoint, for `rollout.collect` and `rollout.evaluate`.

    Args:
        run_dir: the folder that `maqac train` or `maqac.train` wrote.
        algorithm: needed only if the run used a module of your own, or a class that is neither
            registered nor installed. A class or "module:attr" gets the run's settings, and an
            instance keeps its own.
        env: needed only if that code reads observations from containers other than dicts, lists
            and tuples, which are all that a run folder can describe.
        cell: which cell of a sweep, counted from 0.
    """
    if not isinstance(env, Env | None):
        raise ValueError(f"env must be an Env, such as envs.make(id) gives, not {env!r}")
    folder = user_path(run_dir)
    config = Config.read(folder)
    index = cells.pick(config.cells, cell)
    chosen = config.make_learner(algorithm)
    if config.flat_images and "encoder_width" in plain_fields.built_in(chosen):
        chosen = chosen.replace(encoder_width=0)
    if "actor_average" in plain_fields.built_in(chosen):
        chosen = chosen.replace(actor_average=config.actor_average)
    chosen = chosen.replace(**config.cells[index].values)

    def fresh() -> dict[str, Any]:
        obs = env.reset(jax.random.key(0))[1].obs if env else config.observation
        obs = History.start(config.views, obs).observation()
        return {
            "learner": chosen.init(jax.random.key(0), config.spec, obs),
            "normalizer": Normalizer.create(
                obs,
                observations=config.normalize_observations,
                rewards=config.normalize_rewards,
                images=not chosen.reads_images,
                entities_of=config.spec if chosen.reads_entities else None,
            ),
        }

    path = checkpoints.latest(folder)
    reading: dict[str, Any] = {"views": config.views, "interface": config.interface}
    if not config.is_sweep:
        return Policy(chosen, **checkpoints.restore(path, jax.eval_shape(fresh)), **reading)
    if reason := Position.read(path).failed[index]:
        raise ValueError(f"cell {index} ({config.cells[index]}) has no policy: {reason}")
    every = checkpoints.restore(path, jax.eval_shape(jax.vmap(fresh, axis_size=len(config.cells))))
    return Policy(chosen, **jax.tree.map(lambda x: x[index], every), **reading)
