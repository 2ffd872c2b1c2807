"""The `traffic` task: the simulator, with its scores, its picture and its place in a run."""

import copy
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from maqac_envs.capabilities import Actor, Drawable, HasTables, HeldOutTest, Report, Scorable
from maqac_envs.files import user_path
from maqac_envs.records import FROM_PYTHON
from maqac_envs.tasks import is_built_in
from maqac_envs.traffic.recording import Recording
from maqac_envs.traffic.scoring import reports
from maqac_envs.traffic.scoring.each_car import EachCar
from maqac_envs.traffic.scoring.overlap import require_unseen
from maqac_envs.traffic.scoring.tally import scores
from maqac_envs.traffic.simulation.drives import Drives
from maqac_envs.traffic.simulation.env import DEFAULTS as DEFAULTS
from maqac_envs.traffic.simulation.env import Traffic, snapshot
from maqac_envs.traffic.simulation.scene_loading import as_list
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.types import ArrayTree, Env
from maqac_envs.wrappers import Wrapper

_MARGIN = 5.0  # m of road that a picture shows around the outermost cars


class TrafficTask(Wrapper, Scorable, Drawable, HasTables):
    """`make("traffic", ...)` builds this; docs/traffic.md describes the options."""

    env: Traffic

    def __init__(self, **options: Any) -> None:
        super().__init__((Drives if options["control"] == "each" else Traffic)(**options))
        self.eval_episodes = 32 if self.spec.num_agents > 1 else 256  # scores pool their cars

    def score_episodes(
        self, key: Array, env: Env, actor: Actor, *, episodes: int, baselines: bool
    ) -> Report | None:
        if not is_built_in(env):  # under a wrapper, the baselines' actions may mean something else
            return None
        return reports.over_episodes(key, env, actor, episodes=episodes, baselines=baselines)

    def score_each_case(
        self, key: Array, env: Env, actor: Actor, *, baselines: bool
    ) -> tuple[Report, Array, Array]:
        return reports.each_car_once(key, env, actor, baselines=baselines)

    def held_out_test(self, env: Env, data: Any, trained_on: Sequence[Any] | None) -> HeldOutTest:
        if any(isinstance(x, str) and x == FROM_PYTHON for x in as_list(data)):
            raise ValueError(
                "this run has held_out recordings of your own, which its config cannot hold; "
                "pass them to maqac.train again"
            )
        test = EachCar(env, recordings=data)
        if trained_on is not None:
            require_unseen(test.drives.scenes, self.env.scenes, trained_on)

        def metrics(key: Array, actor: Actor) -> dict[str, Array]:
            found = scores(jax.tree.map(lambda x: x.sum(axis=0), test.drive(key, actor)))
            del found["success"]  # which is the env's own metric
            return found

        return HeldOutTest(portable({"recordings": data})["recordings"], metrics)

    @property
    def step_seconds(self) -> float:
        return self.env.scenes[0].recording.dt

    def painter(self, states: ArrayTree, size: int) -> Callable[[int], NDArray[np.uint8]]:
        from maqac_envs.traffic.drawing import TopView  # Pillow is slow to import

        seen, scenes = snapshot(self, states), self.env.scenes
        margins = np.array([[-_MARGIN], [_MARGIN]])
        views = {
            index: TopView(scenes[index].bounds + margins, scenes[index].road_map, size)
            for index in set(seen.scene.tolist())
        }
        return lambda row: views[int(seen.scene[row])].draw(
            seen.boxes[row], seen.colliding[row], seen.controlled[row]
        )

    @property
    def tables(self) -> ArrayTree:
        return self.env.tables

    def with_tables(self, tables: ArrayTree) -> Env:
        task = copy.copy(self)
        task.env = copy.copy(self.env)
        task.env.tables = tables
        return task


def portable(options: dict[str, Any]) -> dict[str, Any]:
    """The `recordings` with absolute paths, so that they are found from any folder."""
    if options["recordings"] is None:
        return {}
    sources = as_list(options["recordings"])
    if any(isinstance(source, Recording | Scene) for source in sources):
        return {"recordings": [FROM_PYTHON]}
    return {"recordings": [_absolute(source) for source in sources]}


def reopened(make: Callable[..., Env], recordings: str | None, num_agents: int) -> Env:
    """What `make` gives, on other `recordings` if any, for a policy that had `num_agents`."""
    options = {} if recordings is None else {"recordings": recordings, "slots": None}
    try:
        env = make(**options)
    except ValueError as error:
        if recordings is not None:
            raise
        raise ValueError(
            f"the run's own recordings are out of reach ({error}); name others with --data"
        ) from error
    # With as many slots as in training, a policy that tells them apart can drive too.
    return make(**options | {"slots": num_agents}) if env.spec.num_agents < num_agents else env


def _absolute(source: Any) -> Any:
    is_path = isinstance(source, str | os.PathLike)
    return str(user_path(source).resolve()) if is_path else source
