"""JaxMARL, as an oracle."""

import functools

import jax
import numpy as np
from numpy.testing import assert_allclose

from maqac_envs.adapters.jaxmarl import _import_jaxmarl

jaxmarl = _import_jaxmarl()  # a plain import would take sys.stdout away from pytest
scenario = jaxmarl.environments.smax.map_name_to_scenario
close = functools.partial(assert_allclose, rtol=1e-5, atol=1e-5)


class Pair:
    """Steps one of our envs and a JaxMARL env side by side, and compares what they share."""

    def __init__(self, env, oracle):
        self.env, self.oracle, self.agents = env, oracle, oracle.agents
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)

    def reset(self, seed):
        self.keys = iter(jax.random.split(jax.random.key(seed), 128))
        key = next(self.keys)
        self.state, timestep = self._reset(key)
        self.obs, self.inner = self.oracle.reset(key)
        return self._compared(timestep)

    def step(self, action, actions=None):
        key, action = next(self.keys), np.asarray(action)
        self.state, timestep = self._step(key, self.state, action)
        actions = actions or dict(zip(self.agents, action, strict=True))
        self.obs, self.inner, self.rewards, self.dones, _ = self.oracle.step_env(
            key, self.inner, actions
        )
        close(timestep.reward, [self.rewards[agent] for agent in self.agents])
        assert timestep.last == self.dones["__all__"]
        return self._compared(timestep)

    def _compared(self, timestep):
        timestep = jax.device_get(timestep)
        rows = [np.ravel(self.obs[agent]) for agent in self.agents]
        for ours, row in zip(timestep.obs.agent_state, rows, strict=True):
            close(ours[: row.size], row)
            assert not ours[row.size :].any()
        close(timestep.obs.global_state, [self.obs.get("world_state", np.concatenate(rows))])
        return timestep
