"""The layers that models are made of. They act on the last axis, with any leading axes."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from maqac.networks.images import Encoder
from maqac.networks.precision import float32_products, product

_FEW_FEATURES = 64  # rounding so few inputs, or the outputs, would save no time


class MLP(nn.Module):
    """`depth` hidden layers and a linear output. `layer_norm` skips the first hidden layer."""

    width: int
    depth: int
    output_size: int
    activation: Callable[[Array], Array]
    layer_norm: bool
    encoder_width: int = 0
    precision: str = "float32"

    @nn.compact
    def __call__(self, inputs: Array, images: Sequence[Array] = ()) -> Array:
        if images:
            seen = Encoder(self.encoder_width, self.precision, name="encoder")(images)
            inputs = jnp.concatenate([inputs, seen], axis=-1)
        x = inputs.reshape(-1, inputs.shape[-1])  # XLA's CPU kernels are fastest on matrices
        is_wide = x.shape[-1] >= _FEW_FEATURES
        for index in range(self.depth):
            x = self._dense(x, self.width, f"hidden_{index}", rounds=index > 0 or is_wide)
            if self.layer_norm and index > 0:
                x = nn.LayerNorm(epsilon=1e-5, name=f"norm_{index}")(x)
            x = self.activation(x)
        x = self._dense(x, self.output_size, "output", rounds=False)
        return x.reshape(*inputs.shape[:-1], self.output_size)

    @nn.nowrap
    def _dense(self, x: Array, size: int, name: str, *, rounds: bool) -> Array:
        """A layer whose weights and biases start uniform in ±1/sqrt(fan_in), as PyTorch's."""
        bound = x.shape[-1] ** -0.5

        def uniform(key: Array, shape: Any, dtype: Any = jnp.float32, *_: Any) -> Array:
            return jax.random.uniform(key, shape, dtype, -bound, bound)

        def mixed(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
            return product(jnp.bfloat16 if rounds else jnp.float32, x, kernel)

        return nn.Dense(
            size,
            kernel_init=uniform,
            bias_init=uniform,
            precision=float32_products(self.precision),
            dot_general=mixed if self.precision == "bfloat16" else None,
            name=name,
        )(x)


MLPPerAgent = nn.vmap(
    MLP, in_axes=(-2, -4), out_axes=-2, variable_axes={"params": 0}, split_rngs={"params": True}
)
"""An MLP of its own for each agent of [..., A, F]; every parameter gains a leading axis A."""


class Critics(nn.Module):
    """`count` independent copies of `mlp`, with their outputs stacked on a new first axis."""

    count: int
    mlp: Callable[..., MLP]
    encoder_width: int
    precision: str

    @nn.compact
    def encode(self, source: str, images: Sequence[Array]) -> Array:
        """Features of the images in `source`, which all the copies share."""
        return Encoder(self.encoder_width, self.precision, name=f"{source}_encoder")(images)

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        # A loop, since one batched product is slower on a CPU than two plain ones.
        return jnp.stack([self.mlp(name=f"q_{index}")(inputs) for index in range(self.count)])
