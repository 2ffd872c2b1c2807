"""Make one car's drive look like the env that a policy was trained on."""

import copy
import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from maqac_envs import Env, EnvSpec, TimeLimit, TimeStep
from maqac_envs.traffic.simulation.drives import Drives
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_shape
from maqac_envs.wrappers import Wrapper


def stand_in(env: Env, drives: Drives, index: Array, agents: int) -> Env:
    """The wrappers of `env`, but for time limits, around the drive `index` among `agents`."""
    if not isinstance(env, Wrapper):
        return _FirstAgent(drives, index, agents)
    inner = stand_in(env.env, drives, index, agents)
    if isinstance(env, TimeLimit):
        return inner
    wrapper = copy.copy(env)
    vars(wrapper)["env"] = inner
    return wrapper


class _FirstAgent(Wrapper):
    """The car is agent 0, and any others are inactive."""

    env: Drives

    def __init__(self, env: Drives, index: Array, agents: int) -> None:
        super().__init__(env)
        self.index, self.agents = index, agents

    @property
    def spec(self) -> EnvSpec:
        return dataclasses.replace(self.env.spec, num_agents=self.agents)

    def reset(self, key: Array) -> tuple[ArrayTree, TimeStep]:
        return self._padded(*self.env.drive(self.index))

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        require_shape("action", action, (self.agents, 1))
        return self._padded(*self.env.step(key, state, jnp.asarray(action)[:1]))

    def _padded(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        obs, reward, terminated = jax.tree.map(
            lambda x: jnp.pad(x, [(0, self.agents - 1)] + [(0, 0)] * (x.ndim - 1)),
            (timestep.obs, timestep.reward, timestep.terminated),
        )
        obs = obs.replace(action_mask=jnp.ones_like(obs.action_mask))
        return state, timestep.replace(obs=obs, reward=reward, terminated=terminated)
