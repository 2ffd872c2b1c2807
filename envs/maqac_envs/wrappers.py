"""Stateless wrappers: what one remembers travels in the carried state."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array
from jax.typing import ArrayLike

from maqac_envs.branching import select
from maqac_envs.types import ArrayTree, Env, EnvSpec, TimeStep
from maqac_envs.validation import require_integer, require_shape


class Wrapper(Env):
    """Passes everything to `env`. Subclasses override `on_reset`, `step` or `spec`."""

    def __init__(self, env: Env) -> None:
        self.env = env

    @property
    def spec(self) -> EnvSpec:
        return self.env.spec

    @property
    def on_host(self) -> bool:  # type: ignore[override]
        return self.env.on_host

    @functools.cached_property  # which, unlike a property, a subclass can assign to
    def id(self) -> str:
        """That of the task inside; AttributeError if there is none."""
        return str(self.env.id)  # type: ignore[attr-defined]

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        """Amend the inner env's start of an episode; serves both `reset` and `reset_to`."""
        return state, timestep

    def reset(self, key: Array) -> tuple[ArrayTree, TimeStep]:
        return self.on_reset(*self.env.reset(key))

    def reset_to(self, qpos: ArrayLike, qvel: ArrayLike) -> tuple[ArrayTree, TimeStep]:
        return self.on_reset(*self.env.reset_to(qpos, qvel))

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        return self.env.step(key, state, action)


class TimeLimit(Wrapper):
    """Truncates an episode after `max_steps` steps. It never sets `terminated`."""

    def __init__(self, env: Env, max_steps: int) -> None:
        require_integer("max_steps", max_steps)
        super().__init__(env)
        self.max_steps = min(max_steps, env.spec.max_steps or max_steps)
        self._asked = max_steps

    @property
    def spec(self) -> EnvSpec:
        return dataclasses.replace(self.env.spec, max_steps=self.max_steps)

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        state, timestep = self.env.step(key, state, action)
        return state, timestep.replace(last=timestep.last | (timestep.step >= self.max_steps))


def imposed_limit(env: object) -> int | None:
    """The fewest steps that a `TimeLimit` in `env` was asked for.

    Nothing else may end an outside env's episode: its own `spec.max_steps` is only a claim.
    """
    inner = imposed_limit(env.env) if isinstance(env, Wrapper) else None
    return min(env._asked, inner or env._asked) if isinstance(env, TimeLimit) else inner


class ActionRepeat(Wrapper):
    """Holds each action for `repeats` steps, or until the episode ends, and adds the rewards.

    `timestep.step` and `spec.max_steps` count the outer steps.
    """

    def __init__(self, env: Env, repeats: int) -> None:
        require_integer("repeats", repeats, maximum=10_000)
        super().__init__(env)
        self.repeats = repeats

    @property
    def spec(self) -> EnvSpec:
        spec = self.env.spec
        limit = spec.max_steps and math.ceil(spec.max_steps / self.repeats)
        return dataclasses.replace(spec, max_steps=limit)

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        if timestep.cut is not None:  # whose last observation the later repeats would replace
            raise ValueError("ActionRepeat cannot wrap an env that truncates agents one by one")
        # Carrying the timestep lets one scan make every repeat, so the env compiles once.
        return (state, timestep), timestep

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        def repeat(carry: tuple[ArrayTree, TimeStep], key: Array) -> tuple[ArrayTree, None]:
            inner, so_far = carry
            inner, timestep = self.env.step(key, inner, action)
            # An agent that ends midway stays ended, even if its slot is refilled.
            ended = so_far.terminated
            timestep = timestep.replace(
                obs=timestep.obs.replace(active=timestep.obs.active & ~ended),
                reward=so_far.reward + jnp.where(ended, 0, timestep.reward),
                terminated=timestep.terminated | ended,
            )
            return select(so_far.last, carry, (inner, timestep)), None

        inner, previous = state
        start = TimeStep.first(previous.obs, metrics=previous.metrics)
        keys = jax.random.split(key, self.repeats)
        (inner, timestep), _ = jax.lax.scan(repeat, (inner, start), keys)
        timestep = timestep.replace(step=previous.step + 1)
        return (inner, timestep), timestep


class ActionScale(Wrapper):
    """Maps actions in [-1, 1] onto the inner env's [low, high], which broadcast to [A, D]."""

    def __init__(self, env: Env, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__(env)
        if env.spec.discrete:
            raise ValueError("ActionScale needs continuous actions, and this env's are discrete")
        shape = (env.spec.num_agents, env.spec.action_size)
        try:
            low, high = (np.broadcast_to(np.asarray(x, float), shape) for x in (low, high))
        except ValueError:
            raise ValueError(f"low and high must be numbers that broadcast to {shape}") from None
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise ValueError("low and high must be finite, with low <= high")
        self.centre = ((high + low) / 2).astype(np.float32)
        self.radius = ((high - low) / 2).astype(np.float32)
        self._bounds = np.array([low, high], np.float32)

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        require_shape("action", action, self.centre.shape)
        scaled = jnp.asarray(action) * self.radius + self.centre  # which may round past a bound
        return self.env.step(key, state, jnp.clip(scaled, *self._bounds))


class _StatisticsState(PyTreeNode):
    inner: ArrayTree
    episode_return: Array  # float32 []


class EpisodeStatistics(Wrapper):
    """Adds the running `episode_return` (a mean over agents) and `episode_length` to metrics."""

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return self._record(state, timestep, jnp.float32(0))

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        inner, timestep = self.env.step(key, state.inner, action)
        return self._record(inner, timestep, state.episode_return + timestep.reward.mean())

    @staticmethod
    def _record(inner: ArrayTree, timestep: TimeStep, total: Array) -> tuple[ArrayTree, TimeStep]:
        metrics = {**timestep.metrics, "episode_return": total, "episode_length": timestep.step}
        return _StatisticsState(inner, total), timestep.replace(metrics=metrics)
