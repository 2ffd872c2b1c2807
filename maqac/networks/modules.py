"""Actors and critics. Every module acts on the last axis, with any leading axes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_LOG_SIGMA_RANGE = (-20.0, 2.0)


class MLP(nn.Module):
    """ReLU layers and a linear output; `layer_norm` normalises each hidden layer but the first."""

    hidden_sizes: tuple[int, ...]
    output_size: int
    layer_norm: bool = False

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        kernel_init = nn.initializers.lecun_uniform()
        x = inputs.reshape(-1, inputs.shape[-1])  # XLA's CPU kernels are fastest on matrices
        for index, size in enumerate(self.hidden_sizes):
            x = nn.Dense(size, kernel_init=kernel_init, name=f"hidden_{index}")(x)
            if self.layer_norm and index > 0:
                x = nn.LayerNorm(epsilon=1e-5, name=f"norm_{index}")(x)
            x = jax.nn.relu(x)
        x = nn.Dense(self.output_size, kernel_init=kernel_init, name="output")(x)
        return x.reshape(*inputs.shape[:-1], self.output_size)


class GaussianActor(nn.Module):
    """Features [..., F] to the mean and log standard deviation [..., D] of an unsquashed action."""

    hidden_sizes: tuple[int, ...]
    action_size: int

    @nn.compact
    def __call__(self, features: Array) -> tuple[Array, Array]:
        outputs = MLP(self.hidden_sizes, 2 * self.action_size, name="mlp")(features)
        mu, log_sigma = jnp.split(outputs, 2, axis=-1)
        return mu, jnp.clip(log_sigma, *_LOG_SIGMA_RANGE)


class TwinCritic(nn.Module):
    """State [..., F] and action [..., G] to two independent values, [2, ...]."""

    hidden_sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, state: Array, action: Array) -> Array:
        inputs = jnp.concatenate([state, action], axis=-1)
        critics = [MLP(self.hidden_sizes, 1, layer_norm=True, name=f"q_{i}") for i in range(2)]
        return jnp.stack([critic(inputs)[..., 0] for critic in critics])
