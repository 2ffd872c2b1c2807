"""A learner that compiles at once, for the tests of what surrounds a learner."""

import jax
import jax.numpy as jnp

import maqac
from maqac_envs import keys


class Trivial(maqac.Algorithm):
    """Learns one number, which depends on every key and every batch that it was given."""

    def init(self, key, spec, obs):
        return {"action": jnp.zeros(())}

    def act(self, key, state, obs, *, explore=False):
        noise = jax.random.uniform(keys.philox(key), obs.action_mask.shape) if explore else 0
        action = jnp.tanh(state["action"] + _mean(obs.agent_state) + noise)
        return jnp.full(obs.action_mask.shape, action)

    def update(self, key, state, batch):
        reward = batch.reward.mean()
        target = reward + _mean(batch.obs.agent_state) + jax.random.uniform(keys.philox(key))
        return {"action": (state["action"] + target) / 2}, {"reward": reward}


def _mean(tree):
    return sum(leaf.mean() for leaf in jax.tree.leaves(tree))
