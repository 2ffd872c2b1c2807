"""A program as an ONNX model, by jax2onnx."""

import contextlib
import importlib.util
import json
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from maqac.deployment.program import Program

OPSET = 21

_TRIALS = 32
_INSTEAD = "export it to a .stablehlo file, which takes whatever JAX computes"


def require_packages() -> None:
    if any(importlib.util.find_spec(name) is None for name in ("jax2onnx", "onnxruntime")):
        raise ValueError('an .onnx file needs jax2onnx and onnxruntime: pip install "maqac[onnx]"')
    try:
        importlib.import_module("flax.nnx")
    except ImportError as error:  # as with flax 0.12.12 on jax 0.12.2
        raise ValueError(
            f"jax2onnx needs flax.nnx, which this flax cannot load on jax {jax.__version__}; "
            'upgrade flax, or pip install "jax<0.12"'
        ) from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The converter logs hundreds of warnings about parts that no policy uses."""
    levels = {x: x.level for x in map(logging.getLogger, ("jax2onnx", "onnx_ir"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


@_quietly()
def contents(program: Program) -> bytes:
    from jax2onnx import to_onnx  # type: ignore[import-untyped, unused-ignore]

    inputs = program.inputs("batch")

    def positional(*arrays: Array) -> list[Array]:
        outputs = program(**dict(zip(inputs, arrays, strict=True)))
        return [outputs[name] for name in program.outputs]

    try:
        model: Any = to_onnx(
            positional,
            list(inputs.values()),
            model_name="policy",
            opset=OPSET,
            input_names=list(inputs),
            output_names=program.outputs,
        )
        del model.graph.value_info[:]  # incomplete hints, which every runtime works out itself
        model.metadata_props.add(key="maqac", value=json.dumps(program.description))
        serialized: bytes = model.SerializeToString()
        differing = _differing(serialized, program)
    except Exception as error:  # the converter and the runtime have errors of every kind
        reason = str(error).strip() or type(error).__name__
        raise ValueError(f"jax2onnx cannot convert this policy ({reason}); {_INSTEAD}") from error
    if differing:
        raise ValueError(f"jax2onnx gets this policy's {differing[0]} wrong; {_INSTEAD}")
    return serialized


def _differing(model: bytes, program: Program) -> list[str]:
    """The outputs in which the model and JAX differ on random inputs, beyond a rare close call.

    A network of the user's may have operations that no test of maqac's has converted.
    """
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]

    random = np.random.default_rng(0)

    def drawn(like: jax.ShapeDtypeStruct) -> Any:
        if like.dtype.kind == "f":
            return random.normal(size=like.shape).astype(like.dtype)
        return random.integers(256 if like.dtype == np.uint8 else 5, size=like.shape).astype(
            like.dtype
        )

    inputs = {name: drawn(like) for name, like in program.inputs(_TRIALS).items()}
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = jax.jit(program.__call__)(**inputs)

    def agrees(name: str, found: Any) -> bool:
        if found.shape != expected[name].shape:
            return False
        return bool(np.isclose(found, expected[name], 1e-3, 1e-3, equal_nan=True).mean() > 0.95)

    outputs = zip(program.outputs, session.run(program.outputs, inputs), strict=True)
    return [name for name, found in outputs if not agrees(name, found)]
