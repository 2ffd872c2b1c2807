"""Made-up batches, and the learners to try them on."""

import jax
import jax.numpy as jnp
import numpy as np

from maqac.envs import EnvSpec, Observation
from maqac.rollout import Batch
from tests.probes import lane, small

KEY = jax.random.key(0)
ACTOR_CRITICS = ["masac", "matd3", "maddpg", "hasac", "isac"]
LEARNERS = [*ACTOR_CRITICS, "discrete masac", "discrete hasac"]

update = jax.jit(lambda algorithm, state, batch: algorithm.update(KEY, state, batch))


def made_up(learner, *, size=16, agents=2, actions=3, shared=True, states=1, **settings):
    """An algorithm, its first state and a batch. `states` is the global state's first axis."""
    rng = np.random.default_rng(0)
    discrete = learner.startswith("discrete")

    def uniform(*shape):
        return jnp.asarray(rng.uniform(-1, 1, (size, *shape)), jnp.float32)

    def observation():
        return Observation(
            {"near": uniform(agents, 2), "far": uniform(agents, 2, 2)},
            uniform(states, 5),
            jnp.ones((size, agents, actions), bool),
            jnp.ones((size, agents), bool),
        )

    action = uniform(agents, actions)
    batch = Batch(
        obs=observation(),
        action=action.argmax(-1) if discrete else action,
        reward=jnp.tile(uniform(1), agents) if shared else uniform(agents),
        discount=jnp.full((size, agents), 0.9, jnp.float32),
        next_obs=observation(),
    )
    spec = EnvSpec(num_agents=agents, action_size=actions, discrete=discrete, shared_reward=shared)
    algorithm = small(learner.split()[-1], **{"actor_delay": 1} | settings)
    return algorithm, algorithm.init(KEY, spec, lane(batch.obs, 0)), batch


def with_both_obs(batch, change):
    return batch.replace(obs=change(batch.obs), next_obs=change(batch.next_obs))


def with_mask(batch, mask):
    return with_both_obs(batch, lambda obs: obs.replace(action_mask=mask))


def fix_noise(monkeypatch, value=0.7):
    """Make an update a function of its batch alone. Programs jitted before do not change."""
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, dtype: jnp.full(shape, value))
    monkeypatch.setattr(jax.random, "gumbel", lambda key, shape, dtype: jnp.zeros(shape))


def fresh_update():
    return jax.jit(lambda algorithm, state, batch: algorithm.update(KEY, state, batch))
