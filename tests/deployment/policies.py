"""Policies with random weights, made without compiling, and synthetic episodes to show them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import maqac
from maqac.envs import Observation, TimeStep
from maqac.learners.moments import Moments
from tests.probes import Orchard, small_trainer

KEY = jax.random.key(0)
SMOOTH = Orchard(agents=3, discrete=False, length=4)
CHOOSING = Orchard(agents=3, length=4)


def random_policy(env, algorithm, **options):
    trainer = small_trainer(env, algorithm, **options)
    shapes = jax.eval_shape(lambda: trainer.policy(trainer.start(KEY)))
    random = np.random.default_rng(0)

    def drawn(x):
        if isinstance(x, Moments):
            shape = x.mean.shape
            parts = np.full(shape, 9), random.normal(size=shape), random.uniform(0.5, 2, shape)
            count, mean, deviation = (part.astype(np.float32) for part in parts)
            blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), x)
            return blank.replace(count=count, mean=mean, deviation=deviation)
        scale = x.shape[-2] ** -0.5 if x.ndim > 1 else 0.3
        return random.normal(0, scale, x.shape).astype(x.dtype)

    parts = shapes.learner, shapes.normalizer
    parts = jax.tree.map(drawn, parts, is_leaf=lambda x: isinstance(x, Moments))
    return shapes.replace(algorithm=algorithm, learner=parts[0], normalizer=parts[1])


def episodes(like, steps=5, count=7):
    """Timesteps [steps, count, ...] with the shapes of `like`, in which agents come and go."""
    random = np.random.default_rng(1)

    def drawn(x):
        shape = steps, count, *x.shape
        if x.dtype == bool:
            return random.random(shape) < 0.8
        values = (
            random.integers(256, size=shape) if x.dtype == np.uint8 else random.normal(size=shape)
        )
        return values.astype(x.dtype)

    obs = jax.tree.map(drawn, like)
    step = np.arange(steps, dtype=np.int32)[:, None].repeat(count, 1)
    reward = random.normal(size=obs.active.shape).astype(np.float32)
    return TimeStep(obs, reward, np.zeros_like(obs.active), step < 0, step, {})


def observation_of(env):
    return jax.eval_shape(env.reset, KEY)[1].obs


@jax.jit
def actions_of(policy, timesteps):
    """[steps, count, ...], by the policy's own `reset`, call and `push`."""

    def episode(timesteps):
        def step(history, timestep):
            action = policy(KEY, history)
            return policy.push(history, action, timestep), action

        first = policy.reset(jax.tree.map(lambda x: x[0], timesteps.obs))
        return jax.lax.scan(step, first, jax.tree.map(lambda x: jnp.roll(x, -1, 0), timesteps))[1]

    return jax.vmap(episode, 1, 1)(timesteps)


class Counting(maqac.Algorithm):
    """Is not built on maqac's learners, looks at the global state, and counts down from 3."""

    def init(self, key, spec, obs):
        return {"gain": jnp.ones((), jnp.bfloat16)}

    def initial_memory(self, state):
        return {"left": jnp.float32(3)}

    def act(self, key, state, obs, *, explore=False):
        seen = sum(x.mean() for x in jax.tree.leaves(obs.global_state))
        return jnp.tanh(seen * state["gain"].astype(jnp.float32)) * obs.action_mask

    def step(self, key, state, memory, obs, *, explore=False):
        return {"left": memory["left"] - 1}, self.act(key, state, obs) * memory["left"] / 3, None

    def update(self, key, state, batch):
        return state, {}


@dataclasses.dataclass(frozen=True)
class Nested(Orchard):
    """Shows the fruit in a container of its own, whose fields are not in alphabetical order."""

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        x = timestep.obs.agent_state
        parts = Observation(x[:, :4], {"b": x[:, 4:8], "a": (x[:, 8:9],)}, x[:, 9:], None)
        return timestep.replace(obs=timestep.obs.replace(agent_state=parts))
