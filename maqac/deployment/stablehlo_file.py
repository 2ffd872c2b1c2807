"""A program as StableHLO, in the container that `jax.export.deserialize` reads."""

import importlib.util

import jax

from maqac.deployment.program import Program

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def require_packages() -> None:
    if importlib.util.find_spec("flatbuffers") is None:
        raise ValueError("JAX needs flatbuffers for a .stablehlo file: pip install flatbuffers")


def contents(program: Program) -> bytes:
    (batch,) = jax.export.symbolic_shape("batch")
    exporter = jax.export.export(jax.jit(program.__call__), platforms=PLATFORMS)
    return bytes(exporter(**program.inputs(batch)).serialize())
