"""The distributions of actions that an actor's outputs stand for. Shapes: A agents, D actions."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from maqac.learners import losses
from maqac_envs import keys


@dataclasses.dataclass(frozen=True)
class Categorical:
    """A softmax over each agent's legal actions. Where none is legal, the action is 0."""

    logit: Array  # [..., A, D]
    legal: Array  # bool [..., A, D]

    def draw(self, key: Array, *, explore: bool = True) -> Array:
        """int32 [..., A]: a sample, or without `explore` the likeliest action."""
        logit = self.logit
        if explore:
            logit += jax.random.gumbel(keys.philox(key), logit.shape, logit.dtype)
        return Categorical(logit, self.legal).mode()

    def mode(self) -> Array:
        """int32 [..., A]: the legal action with the highest logit."""
        scores = jnp.where(self.legal, jnp.nan_to_num(self.logit), -jnp.inf)
        return scores.argmax(axis=-1).astype(jnp.int32)

    def action(self, draw: Array) -> Array:
        return draw

    def log_prob(self, draw: Array) -> Array:
        """[..., A]"""
        log_prob = jax.nn.log_softmax(jnp.where(self.legal, self.logit, -1e30))
        chosen = jax.nn.one_hot(draw, self.logit.shape[-1], dtype=bool) & self.legal
        return jnp.where(chosen, log_prob, 0).sum(axis=-1)

    def entropy(self, key: Array) -> Array:
        """[..., A], exact."""
        return -losses.masked_categorical(self.logit, self.legal)[1]


@dataclasses.dataclass(frozen=True)
class TanhGaussian:
    """The action is tanh(u) for a normal draw u, and 0 in the dimensions that are not `live`."""

    mu: Array  # [..., A, D]
    sigma: Array
    live: Array

    def draw(self, key: Array, *, explore: bool = True) -> Array:
        """u [..., A, D]: a sample, or without `explore` the mean."""
        return self.mu + self.sigma * standard_normal(key, self.mu.shape) if explore else self.mu

    def action(self, draw: Array) -> Array:
        return jnp.where(self.live, jnp.tanh(draw), 0)

    def log_prob(self, draw: Array) -> Array:
        """[..., A]: that of u. In a ratio of two policies, the slope of tanh would cancel."""
        z = jnp.where(self.live, draw - self.mu, 0) / self.sigma
        density = -0.5 * (z**2 + math.log(2 * math.pi)) - jnp.log(self.sigma)
        return jnp.where(self.live, density, 0).sum(axis=-1)

    def entropy(self, key: Array) -> Array:
        """[..., A]: that of the action, estimated from one sample."""
        noise = standard_normal(key, self.mu.shape)
        return -losses.squashed_gaussian(self.mu, jnp.log(self.sigma), noise, self.live)[1]


def standard_normal(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.normal(keys.philox(key), (math.prod(shape),), jnp.float32).reshape(shape)
