"""What a torso's outputs stand for: a policy, a value in bins, or a mixer of values.

Shapes: A agents, D actions, K bins or units.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from maqac.networks import kernels
from maqac_envs import keys

_LOG_SIGMA_RANGE = (-20.0, 2.0)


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

    def uniform_at_times(self, key: Array, chance: Array) -> "Categorical":
        """With this `chance`, each agent gives all its legal actions the same probability."""
        draws = jax.random.uniform(keys.philox(key), self.logit.shape[:-1], jnp.float32)
        return Categorical(jnp.where(draws[..., None] < chance, 0, self.logit), self.legal)

    def probabilities(self) -> Array:
        """[..., A, D]"""
        return jnp.where(self.legal, jnp.exp(self._log_probs()), 0)

    def log_prob(self, draw: Array) -> Array:
        """[..., A]; 0 for a draw that is not legal."""
        chosen = jax.nn.one_hot(draw, self.logit.shape[-1], dtype=bool) & self.legal
        return jnp.where(chosen, self._log_probs(), 0).sum(axis=-1)

    def entropy(self, key: Array | None = None) -> Array:
        """[..., A], exact."""
        return -(self.probabilities() * jnp.where(self.legal, self._log_probs(), 0)).sum(axis=-1)

    def _log_probs(self) -> Array:
        # Finite, because -inf would turn 0 * log 0 and its gradient into NaN.
        return jax.nn.log_softmax(jnp.where(self.legal, self.logit, -1e30))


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

    def sample(self, noise: Array) -> tuple[Array, Array]:
        """The action for standard normal `noise`, and the log density [..., A] of that action."""
        return kernels.squashed_gaussian(self.mu, jnp.log(self.sigma), noise, self.live)

    def log_prob(self, draw: Array) -> Array:
        """[..., A]: that of u. In a ratio of two policies, the slope of tanh would cancel."""
        z = jnp.where(self.live, draw - self.mu, 0) / self.sigma
        density = -0.5 * (z**2 + math.log(2 * math.pi)) - jnp.log(self.sigma)
        return jnp.where(self.live, density, 0).sum(axis=-1)

    def entropy(self, key: Array) -> Array:
        """[..., A]: that of the action, estimated from one sample."""
        return -self.sample(standard_normal(key, self.mu.shape))[1]


def gaussian(outputs: Array) -> tuple[Array, Array]:
    """mu and sigma [..., D], from `outputs` [..., 2 D]."""
    mu, log_sigma = jnp.split(outputs, 2, axis=-1)
    return mu, jnp.exp(jnp.clip(log_sigma, *_LOG_SIGMA_RANGE))


def expectation(logit: Array, values: Array) -> Array:
    """[...]: the mean of `values` [K] under softmax(`logit`) [..., K]."""
    return jnp.dot(jax.nn.softmax(logit), values, precision="highest")


def mixer_sizes(agents: int, width: int) -> list[int]:
    """The lengths of the parts of `mixed`'s weights."""
    return [agents * width, width, width, 1]


def mixed(utility: Array, weights: Array, width: int) -> Array:
    """[..., 1]: a small network, which never falls when a `utility` [..., A] rises."""
    sizes = mixer_sizes(utility.shape[-1], width)
    first, bias, second, value = jax.lax.split(weights, sizes, weights.ndim - 1)
    first = jnp.abs(first).reshape(*utility.shape, width)
    hidden = jax.nn.elu((utility[..., None] * first).sum(axis=-2) + bias)
    team: Array = value + (hidden * jnp.abs(second)).sum(axis=-1, keepdims=True)
    return team


def standard_normal(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.normal(keys.philox(key), (math.prod(shape),), jnp.float32).reshape(shape)
