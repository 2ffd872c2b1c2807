"""The rules of the Newt benchmark: episodes of one length, and a score between 0 and 1."""

from collections.abc import Callable

import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs.types import ArrayTree, Env, TimeStep
from maqac_envs.wrappers import Wrapper

Payment = Callable[[Array, Array, Array], Array]
"""The reward paid, given the robot's own, whether it is down now and whether it has ever been."""


def unchanged(reward: Array, down: Array, has_fallen: Array) -> Array:
    return reward


def until_first_fall(reward: Array, down: Array, has_fallen: Array) -> Array:
    return jnp.where(has_fallen, 0, reward)


def fined_while_down(reward: Array, down: Array, has_fallen: Array) -> Array:
    return jnp.where(down, -1, jnp.maximum(reward, 0))


class _Remembering(PyTreeNode):
    inner: ArrayTree
    memory: Array


class PlayOn(Wrapper):
    """A robot that would terminate goes on, and is paid by `payment`."""

    def __init__(self, env: Env, payment: Payment) -> None:
        super().__init__(env)
        self.payment = payment

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return _Remembering(state, timestep.terminated), timestep

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        inner, timestep = self.env.step(key, state.inner, action)
        down = timestep.terminated
        has_fallen = state.memory | down
        return _Remembering(inner, has_fallen), timestep.replace(
            obs=timestep.obs.replace(active=timestep.obs.active | down),
            reward=self.payment(timestep.reward, down, has_fallen),
            terminated=jnp.zeros_like(down),
            last=timestep.last & ~down.any(),
        )


class Scored(Wrapper):
    """Adds the metrics `score`, where the return lies from `worst` to `best`, and `success`."""

    def __init__(self, env: Env, worst: float, best: float) -> None:
        super().__init__(env)
        self.worst, self.best = worst, best

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return self._record(state, timestep, jnp.float32(0))

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        inner, timestep = self.env.step(key, state.inner, action)
        return self._record(inner, timestep, state.memory + timestep.reward.mean())

    def _record(
        self, inner: ArrayTree, timestep: TimeStep, total: Array
    ) -> tuple[ArrayTree, TimeStep]:
        score = jnp.clip((total - self.worst) / (self.best - self.worst), 0, 1)
        # Newt reports success for every task, and these have no such notion.
        metrics = {**timestep.metrics, "score": score, "success": jnp.float32(0)}
        return _Remembering(inner, total), timestep.replace(metrics=metrics)
