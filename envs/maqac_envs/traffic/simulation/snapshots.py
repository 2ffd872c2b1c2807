"""Look into a `traffic` env from outside, through any wrappers."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from maqac_envs.traffic.recording import Floats
from maqac_envs.traffic.simulation.env import Traffic
from maqac_envs.traffic.simulation.slots import TrafficState
from maqac_envs.types import ArrayTree, Env
from maqac_envs.wrappers import Wrapper


class Snapshot(NamedTuple):
    """The A slots, behind any leading axes that the state had."""

    scene: NDArray[np.int32]  # [...]: an index into `Traffic.scenes`
    boxes: Floats  # [..., A, 5]: world x, y, heading, length, width; NaN unless present
    present: NDArray[np.bool_]  # [..., A]
    colliding: NDArray[np.bool_]  # [..., A]
    controlled: NDArray[np.bool_]  # [..., A]


def traffic_of(env: Env) -> Traffic:
    while isinstance(env, Wrapper):
        env = env.env
    if not isinstance(env, Traffic):
        raise ValueError(f'this needs the env that make("traffic") gives, not {type(env).__name__}')
    return env


def inner_state(state: ArrayTree) -> TrafficState:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, TrafficState))
    return next(node for node in nodes if isinstance(node, TrafficState))


def snapshot(env: Env, state: ArrayTree) -> Snapshot:
    """On the host, for one state or for a stack of them."""
    traffic, host = traffic_of(env), jax.device_get(inner_state(state))
    cars = jax.device_get(traffic.tables.cars)
    boxes = cars.bodies(host.car.clip(0), host.progress, host.speed).boxes.astype(np.float64)
    boxes[..., :2] += np.array([scene.origin for scene in traffic.scenes])[host.scene][..., None, :]
    boxes[~host.present] = np.nan
    return Snapshot(host.scene, boxes, host.present, host.colliding, host.controlled & host.present)
