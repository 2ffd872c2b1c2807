"""Which observations are images, and the convolutional encoder that reads them."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from maqac.networks.precision import float32_products

_SMALLEST_SIDE = 8
_FEATURES = 50


def is_image(x: Array, leading: int) -> bool:
    """Whether `x` is uint8 [..., C, H, W] after its `leading` axes, with sides of 8 or more."""
    return x.dtype == jnp.uint8 and x.ndim >= leading + 3 and min(x.shape[-2:]) >= _SMALLEST_SIDE


class Encoder(nn.Module):
    """From images, each uint8 [..., C, H, W], to features [..., F] within ±1.

    3x3 convolutions of `width` channels halve an image until no side is above 8, at least twice.
    A normalised tanh layer follows, which puts the features on the scale of the other inputs.
    """

    width: int
    precision: str = "float32"

    @nn.compact
    def __call__(self, images: Sequence[Array]) -> Array:
        features = jnp.concatenate([self._convolved(image) for image in images], axis=-1)
        dense = nn.Dense(_FEATURES, precision=float32_products(self.precision))
        return jnp.tanh(nn.LayerNorm()(dense(features)))

    def _convolved(self, image: Array) -> Array:
        x = jnp.moveaxis(image.reshape(-1, *image.shape[-3:]), 1, -1).astype(jnp.float32)
        x, depth = x / 255 - 0.5, 0
        while depth < 2 or max(x.shape[1:3]) > _SMALLEST_SIDE:
            layer = nn.Conv(
                self.width, (3, 3), strides=2, precision=float32_products(self.precision)
            )
            x, depth = nn.relu(layer(x)), depth + 1
        return x.reshape(*image.shape[:-3], -1)
