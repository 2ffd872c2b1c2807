"""Play a policy and draw it: a robot through its camera; traffic, SMAX or MPE from above."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from maqac.cli.video import Frame
from maqac.training.policy import Policy
from maqac_envs import Env, Robot, TimeStep, Wrapper
from maqac_envs.hosted.env import host_of
from maqac_envs.rendering import Camera, find_qpos, find_robot, step_seconds
from maqac_envs.rendering.world_lookup import Arena, Particles, find_bodies, find_world
from maqac_envs.tasks import layers, name_of, tuned_task
from maqac_envs.traffic.simulation.snapshots import inner_state, snapshot, traffic_of
from maqac_envs.types import ArrayTree
from maqac_rollout import collect

MAX_FRAME_RATE = 25  # faster tasks lose frames, each of which takes about 0.1 s in software
_BATTLE_FRAME = 0.1  # s; a step of SMAX takes half a second, so frames lie between its rows
_MARGIN = 5.0  # m of road around the outermost cars

Draw = Callable[[int], Frame]
"""The picture of a row, or in a battle of a fraction of one."""


class Film(NamedTuple):
    rows: range
    draw: Draw
    frame_seconds: float


def is_traffic(env: Env) -> bool:
    task = tuned_task(env)
    return task is not None and task.id == "traffic"


def require_picture(env: Env) -> None:
    is_robot = any(isinstance(layer, Robot) for layer in layers(env))
    if not (is_robot or is_traffic(env) or find_world(env) or host_of(env)):
        raise ValueError(
            f"{name_of(env)} has no picture: only MuJoCo, traffic, SMAX and MPE can be rendered"
        )


def film(env: Env, policy: Policy, *, seed: int, size: int, seconds: float) -> Film:
    """`seconds` of consecutive episodes."""
    from_above, world = is_traffic(env), find_world(env)
    if world is not None:
        step = world.seconds
    else:
        step = traffic_of(env).scenes[0].recording.dt if from_above else step_seconds(env)
    parts = max(round(step / _BATTLE_FRAME), 1) if isinstance(world, Arena) else 1
    step /= parts
    stride = math.ceil(round(1 / MAX_FRAME_RATE / step, 6))
    shown = (max(round(seconds / (stride * step)), 1) - 1) * stride + 1
    steps = math.ceil((shown - 1) / parts) + 1

    def play(keep: Callable[[ArrayTree], ArrayTree]) -> tuple[Any, Any]:
        """What `keep` takes from each state, and the steps since the reset, [steps, ...]."""

        def run(key: Array, policy: Policy) -> tuple[ArrayTree, Array]:
            timestep = collect(key, _Keep(env, keep), policy, steps=steps).timestep
            return jax.tree.map(lambda x: x[0], timestep.metrics["kept"]), timestep.step[0]

        kept, age = jax.device_get(jax.jit(run)(jax.random.key(seed), policy))
        return kept, age

    if world is not None:
        draw = _world(world, size, play, parts)
    else:
        draw = _traffic(env, size, play) if from_above else _robot(env, size, play)
    return Film(range(0, shown, stride), draw, stride * step)


def _world(world: Arena | Particles, size: int, play: Callable[..., Any], parts: int) -> Draw:
    from maqac_envs.rendering.battles import BattleView
    from maqac_envs.rendering.particles import ParticleView

    bodies, _ = play(find_bodies)
    if isinstance(world, Particles):
        return ParticleView(world, bodies, size).draw
    view = BattleView(world, bodies, size)
    return lambda part: view.draw(part / parts)


def _robot(env: Env, size: int, play: Callable[..., Any]) -> Draw:
    camera = Camera(find_robot(env), size, slack=0)
    qpos, step = play(find_qpos)
    return lambda row: camera.draw(qpos[row], qpos[row - step[row]])


def _traffic(env: Env, size: int, play: Callable[..., Any]) -> Draw:
    from maqac_envs.traffic.drawing import TopView

    seen, scenes = snapshot(env, play(inner_state)[0]), traffic_of(env).scenes
    margins = np.array([[-_MARGIN], [_MARGIN]])
    views = {
        index: TopView(scenes[index].bounds + margins, scenes[index].road_map, size)
        for index in set(seen.scene.tolist())
    }
    return lambda row: views[int(seen.scene[row])].draw(
        seen.boxes[row], seen.colliding[row], seen.controlled[row]
    )


class _Keep(Wrapper):
    """Adds a part of the state to the metrics, which a collected row keeps, unlike the state."""

    def __init__(self, env: Env, keep: Callable[[ArrayTree], ArrayTree]) -> None:
        super().__init__(env)
        self._keep = keep

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return state, timestep.replace(metrics={**timestep.metrics, "kept": self._keep(state)})

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        return self.on_reset(*self.env.step(key, state, action))
