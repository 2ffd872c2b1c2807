"""Tiny envs whose true values are known."""

import dataclasses

import jax
import jax.numpy as jnp

import maqac
from maqac.envs import Entities, Env, EnvSpec, Observation, TimeStep
from maqac.learners import ALGORITHMS

CHEETAH = "mamujoco-halfcheetah-2x3"


@dataclasses.dataclass(frozen=True)
class Probe(Env):
    """Pays 1 a step for `length` steps. Each agent sees a cue in [-0.5, 0.5], drawn at reset."""

    agents: int = 2
    actions: int = 1
    length: int = 5
    terminates: bool = False
    shared_reward: bool = True

    @property
    def spec(self):
        return EnvSpec(
            num_agents=self.agents,
            action_size=self.actions,
            max_steps=self.length,
            shared_reward=self.shared_reward,
        )

    def features(self, state):
        return state["cue"][:, None]

    def reward(self, state, action):
        return jnp.ones(self.agents, jnp.float32)

    def ends(self, state):
        return state["step"] >= self.length

    def reset(self, key):
        cue = jax.random.uniform(key, (self.agents,), jnp.float32, -0.5, 0.5)
        state = {"cue": cue, "step": jnp.int32(0)}
        return state, self.timestep(state, jnp.zeros(self.agents, jnp.float32))

    def step(self, key, state, action):
        state = {**state, "step": state["step"] + 1}
        return state, self.timestep(state, self.reward(state, action))

    def timestep(self, state, reward):
        last = self.ends(state)
        terminated = jnp.full(self.agents, last & self.terminates)
        features = self.features(state)
        mask = jnp.ones((self.agents, self.actions), bool)
        obs = Observation(features, features.reshape(1, -1), mask, ~terminated)
        return TimeStep(obs, reward, terminated, last, state["step"], {})


class Clock(Probe):
    """Shows its step beside the cue."""

    def features(self, state):
        return jnp.stack([state["cue"], jnp.full(self.agents, state["step"], jnp.float32)], -1)


class Uneven(Clock):
    """Ends after 2 steps if the first cue is negative, else after `length`."""

    def ends(self, state):
        return state["step"] >= jnp.where(state["cue"][0] < 0, 2, self.length)


class Matching(Probe):
    """Each agent should copy its cue. With individual rewards, each gains by the others' errors."""

    def reward(self, state, action):
        errors = ((action - state["cue"][:, None]) ** 2).sum(-1)
        if self.shared_reward:
            return jnp.full(self.agents, -errors.sum())
        return -errors + 2 * (errors.sum() - errors)


@dataclasses.dataclass(frozen=True)
class Recall(Probe):
    """Shows each agent a bit at the start, and `length - 1` steps later pays for naming it.

    The team's return is the share of agents that are right: 0.5 by chance.
    """

    length: int = 9
    terminates: bool = True
    discrete: bool = True
    actions: int = 2

    @property
    def spec(self):
        return dataclasses.replace(super().spec, discrete=self.discrete)

    def features(self, state):
        shown = jnp.where(state["step"] == 0, jnp.sign(state["cue"]), 0)
        return jnp.stack([shown, jnp.full(self.agents, state["step"] / self.length)], -1)

    def reward(self, state, action):
        right = (action == 1 if self.discrete else action[:, 0] > 0) == (state["cue"] > 0)
        return jnp.full(self.agents, self.ends(state) * right.mean(dtype=jnp.float32))


@dataclasses.dataclass(frozen=True)
class Orchard(Probe):
    """Each agent sees its cue and four fruits (worth, x, y), and earns the worth of its pick.

    A worth is 0 to 1, so picking at random pays 0.5 and picking the best 0.8. The first action and
    the last pick nothing. `units` multiplies all that is seen.
    """

    actions: int = 6
    length: int = 1
    terminates: bool = True
    discrete: bool = True
    units: float = 1.0

    @property
    def spec(self):
        fruit = {"name": "fruit", "count": 4, "size": 3}
        first = 1 if self.discrete else None
        return dataclasses.replace(
            super().spec,
            discrete=self.discrete,
            entities=[Entities(start=1, offset=(1, 2), first_action=first, **fruit)],
            global_entities=[Entities(start=0, **fruit)],
        )

    def reset(self, key):
        fruit, cue = jnp.split(jax.random.uniform(key, (12 + self.agents,), jnp.float32), [12])
        state = {"cue": cue, "fruit": fruit, "step": jnp.int32(0)}
        return state, self.timestep(state, jnp.zeros(self.agents, jnp.float32))

    def features(self, state):
        return self.units * jnp.c_[state["cue"], jnp.tile(state["fruit"], (self.agents, 1))]

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        obs = timestep.obs.replace(global_state=self.units * state["fruit"][None])
        return timestep.replace(obs=obs)

    def reward(self, state, action):
        picks = action if self.discrete else action.argmax(-1)
        return jnp.full(self.agents, jnp.pad(state["fruit"][::3], 1)[picks].mean())


class Poisoned(Matching):
    """Pays NaN from step 40 on."""

    def reward(self, state, action):
        return jnp.where(state["step"] >= 40, jnp.nan, super().reward(state, action))


def small_trainer(env, algorithm=None, **overrides):
    algorithm = algorithm or small()
    return maqac.Trainer(env, algorithm, **SMALL | overrides)


def small(name="masac", **overrides):
    critic = {"critic_width": 32} if hasattr(ALGORITHMS[name], "critic_width") else {}
    return ALGORITHMS[name](actor_width=32, actor_depth=1, **critic, **overrides)


SMALL = {
    "num_envs": 8,
    "batch_size": 64,
    "updates_per_step": 2,
    "replay_size": 4096,
    "warmup_steps": 64,
    "stagger_episodes": False,
}


def zero_policy(key, obs):
    return jnp.zeros(obs.action_mask.shape)


def lane(tree, index):
    return jax.tree.map(lambda x: x[index], tree)
