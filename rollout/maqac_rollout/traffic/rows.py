"""The timesteps that the env would give during a replay, made for the recorded rows only."""

import math
from typing import Any

import jax
import numpy as np

from maqac_envs import Observation, TimeStep
from maqac_envs.traffic.simulation import observations
from maqac_envs.traffic.simulation.cars import Bodies
from maqac_envs.traffic.simulation.env import Traffic
from maqac_envs.traffic.simulation.scenes import Integers, Scene
from maqac_envs.traffic.simulation.slots import advance, payment
from maqac_envs.types import ArrayTree
from maqac_rollout.traffic.controllers import Motion
from maqac_rollout.types import Row

MAX_BYTES = 4 * 10**9  # of one entry's observations, with their padding
_CHUNK = 512  # rows; one shape for every recording, so that nothing compiles twice

_ego_views = jax.jit(jax.vmap(observations.ego_view))
_raw_views = jax.jit(jax.vmap(observations.raw_view, in_axes=(0, 0, 0, 0, None)))


def expert_rows(env: Traffic, motion: Motion, bodies: Bodies, collided: Integers) -> Row:
    """NumPy rows [1, T, ...] of the env's one scene, in which the pairs of rows `collided`.

    With all cars controlled they are one episode without the frames in which nothing happens.
    With one car controlled, each car has an episode.
    """
    (scene,) = env.scenes
    cars, car, frame = scene.cars, scene.row_car, scene.row_frame
    final = frame == cars.last[car]
    followed = frame < cars.last.max()  # by a row that holds the reward for this one's action
    frames = np.union1d(frame, frame[followed] + 1)
    if env.one_car:
        lengths = cars.last - cars.first + 1 + (cars.last < cars.last.max())
        starts = np.cumsum(lengths) - lengths
        step = np.arange(lengths.sum()) - np.repeat(starts, lengths)
        time, agent = starts[car] + frame - cars.first[car], np.zeros_like(car)
    else:
        step = np.arange(len(frames))
        time, agent = np.searchsorted(frames, frame), scene.slots[car]
    shape = (1, len(step), env.spec.num_agents)

    def spread(values: Any, later: int = 0) -> Any:
        rows = followed if later else slice(None)
        table = np.zeros(shape + values.shape[1:], values.dtype)
        table[0, time[rows] + later, agent[rows]] = values[rows]
        return table

    views = _views(env, scene, motion, bodies)
    size = math.prod(shape) * sum(leaf[0].nbytes for leaf in jax.tree.leaves(views))
    if size > MAX_BYTES:
        raise ValueError(
            f"{scene.recording.name} needs {size / 1e9:.0f} GB for {len(step):,} frames of "
            f"{shape[2]} slots, and the limit is {MAX_BYTES // 10**9} GB; split the recording, or "
            "use the option control=one"
        )
    seen = jax.tree.map(spread, views)
    _, speed = advance(motion.progress, motion.speed, motion.acceleration, scene.recording.dt)
    colliding = np.roll(_colliding(scene, collided), -1) & ~final
    reward = payment(motion.speed, speed, colliding, env.collision_penalty)
    columns: dict[str, Any] = {
        "obs": (seen, seen, np.ones((*shape, 1), bool), spread(np.ones(len(car), bool))),
        "reward": spread(reward.astype(np.float32), later=1),
        "terminated": spread(final, later=1),
        "last": np.append(step[1:] == 0, True)[None],
        "step": step.astype(np.int32)[None],
    }
    timestep = TimeStep(obs=Observation(*columns.pop("obs")), **columns, metrics={})
    action = np.clip(motion.acceleration / env.max_acceleration, -1, 1)
    return Row(timestep, spread(action.astype(np.float32)[:, None]))


def _colliding(scene: Scene, collided: Integers) -> Any:
    """bool [N]; as in the env, cars that overlap in the recording do not count."""
    cars = len(scene.tracks)
    excused = np.isin(scene.row_car[collided] @ [cars, 1], scene.overlapping_cars @ [cars, 1])
    colliding = np.zeros(len(scene.row_car), bool)
    colliding[collided[~excused]] = True
    return colliding


def _views(env: Traffic, scene: Scene, motion: Motion, bodies: Bodies) -> ArrayTree:
    """[N, ...]: what each row's car sees."""
    count, slot = len(scene.row_car), scene.slots[scene.row_car]
    frames, time = np.unique(scene.row_frame, return_inverse=True)
    occupants = np.full((len(frames), 2 ** max(math.ceil(math.log2(env.slots)), 5)), -1, np.int32)
    occupants[time, slot] = np.arange(count)
    single = Bodies(*(field.astype(np.float32) for field in bodies))
    ahead = observations.RAW_PATH if env.raw else observations.NEAR_PATH
    chunks = []
    for start in range(0, count, _CHUNK):
        rows = np.minimum(np.arange(start, start + _CHUNK), count - 1)
        others = occupants[time[rows]]
        path = scene.cars.pose(scene.row_car[rows, None], motion.progress[rows, None] + ahead)
        seen = (others >= 0) & (others != rows[:, None])
        sight = (single.take(rows), path.astype(np.float32), single.take(others), seen)
        origin = scene.origin.astype(np.float32)
        chunks.append(_raw_views(*sight, origin) if env.raw else _ego_views(*sight))
    views = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)
    if env.raw:
        views |= {key: views[key][:, : env.slots] for key in ("relative_state", "relative_mask")}
    return views
