"""Lift the arrays of an older checkpoint to the names and meanings of today."""

import jax.numpy as jnp
from jax import Array


def starts_at_zero(array: str) -> bool:
    """Whether a checkpoint may lack this array: before format 4, Warp counted no overflows.

    Before format 5, no env's fault was noted.
    """
    if array == "collector.fault":
        return True
    return array.startswith(("collector.", "ended.")) and array.endswith(".overflowed")


def former_name(array: str) -> str:
    """Before format 5, running moments held their variance in place of their deviation."""
    owner, _, name = array.rpartition(".")
    return f"{owner}.variance" if name == "deviation" else array


def from_former(array: str, variance: Array) -> Array:
    """The deviation called `array`, with the constant that was added to it wherever it was used."""
    added = {"normalizer.reward.deviation": 0.0, "learner.returns.deviation": 1e-4}
    return jnp.sqrt(variance + added.get(array, 1e-8))
