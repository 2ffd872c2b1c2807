"""Drivers to compare with. Each gives accelerations [A] from the simulator's own state."""

import jax.numpy as jnp
from jax import Array

from maqac_envs.traffic.simulation import following, observations
from maqac_envs.traffic.simulation.env import Traffic
from maqac_envs.traffic.simulation.slots import TrafficState

_STIFFNESS = 2.0  # rad/s with which the expert returns to its recording


def constant_speed(env: Traffic, state: TrafficState) -> Array:
    """Every car keeps the speed with which it appeared."""
    return jnp.zeros(env.spec.num_agents, jnp.float32)


def idm(env: Traffic, state: TrafficState) -> Array:
    """The Intelligent Driver Model, behind the next car on the own path.

    a = a_max (1 - (v / v_0)^4 - pressure)
    """
    gap, closing = env.look(state, observations.leader, observations.NEAR_PATH)
    speed = state.speed[: env.spec.num_agents]
    free = 1 - (speed / following.DESIRED_SPEED) ** 4
    pressure = jnp.where(gap < observations.SIGHT, following.pressure(speed, gap, closing), 0)
    wish: Array = following.ACCELERATION * (free - pressure)
    return wish


def expert(env: Traffic, state: TrafficState) -> Array:
    """a = dv_rec / dt + 4 (s_rec - s) + 4 (v_rec - v), as `maqac expert` drives by default."""
    cars, dt, agents = env.tables.cars, env.tables.dt[state.scene], slice(env.spec.num_agents)
    now, then = (cars.row(jnp.maximum(state.car[agents], 0), state.frame + k) for k in (0, 1))
    stiffness = jnp.minimum(_STIFFNESS, 0.5 / dt)  # stable at slow frame rates too
    wish: Array = (
        (cars.speed[then] - cars.speed[now]) / dt
        + stiffness**2 * (cars.progress[now] - state.progress[agents])
        + 2 * stiffness * (cars.speed[now] - state.speed[agents])
    )
    return wish
