"""Trace a function down to the operations that its inputs reach and its outputs need.

What is left has no calls, no loops of a known length and no work on weights alone. Those are there
to make training fast, and a converter would have to follow them all.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Literal

from maqac.deployment.rewrites import REWRITES

Arrays = dict[str, Array]
Apply = Callable[[Any, list[Any]], list[Any]]  # from an equation and its operands to its results

_CUSTOM_GRADIENTS = ("custom_jvp_call", "custom_vjp_call")


@dataclasses.dataclass(frozen=True)
class Trace:
    """A function from arrays by name to arrays by name."""

    inputs: dict[str, Any]  # JAX's variables
    outputs: dict[str, Any]
    constants: dict[Any, Any]
    equations: list[Any]

    @classmethod
    def of(cls, function: Callable[[Arrays], Arrays], shapes: Mapping[str, Any]) -> "Trace":
        names: list[str] = []

        def folded(*arrays: Array) -> list[Array]:
            with jax.disable_jit(), jax.ensure_compile_time_eval():
                outputs = function(dict(zip(shapes, arrays, strict=True)))
            names.extend(outputs)
            return list(outputs.values())

        closed = jax.make_jaxpr(folded)(*shapes.values())
        jaxpr = closed.jaxpr
        return cls(
            dict(zip(shapes, jaxpr.invars, strict=True)),
            dict(zip(names, jaxpr.outvars, strict=True)),
            dict(zip(jaxpr.constvars, map(np.asarray, closed.consts), strict=True)),
            list(jaxpr.eqns),
        )

    def only(self, names: Iterable[str]) -> "Trace":
        """With these outputs, and the inputs and operations that they need."""
        outputs = {name: self.outputs[name] for name in names}
        needed, equations = set(_variables(outputs.values())), []
        for equation in reversed(self.equations):
            if needed.intersection(equation.outvars):
                needed.update(_variables(equation.invars))
                equations.append(equation)
        inputs = {name: x for name, x in self.inputs.items() if x in needed}
        return Trace(inputs, outputs, self.constants, equations[::-1])

    def plainer(self) -> "Trace":
        """The same function, without custom gradients and with the `REWRITES`."""
        shapes = {name: x.aval for name, x in self.inputs.items()}
        return Trace.of(lambda inputs: self._run(_rewritten, inputs), shapes).only(self.outputs)

    def batched(self, inputs: Arrays) -> Arrays:
        """The outputs for `inputs` that have a batch axis first.

        Every array on the way has it first too, which one `vmap` around all would not ensure. The
        converter takes a first axis of a fixed size for that of a loop, and spreads it to others.
        """

        def apply(equation: Any, operands: list[Any]) -> list[Any]:
            axes = [None if isinstance(x, np.ndarray) else 0 for x in operands]
            results: list[Any] = jax.vmap(functools.partial(_bound, equation), (axes,))(operands)
            return results

        count = next(iter(inputs.values())).shape[0]
        return {
            name: jax.lax.broadcast(x, [count]) if isinstance(x, np.ndarray) else x
            for name, x in self._run(apply, inputs).items()
        }

    def _run(self, apply: Apply, inputs: Arrays) -> Arrays:
        values = self.constants | {x: inputs[name] for name, x in self.inputs.items()}
        outputs = _evaluate(apply, self.equations, values, self.outputs.values())
        return dict(zip(self.outputs, outputs, strict=True))


def _variables(atoms: Iterable[Any]) -> list[Any]:
    """Those that hold anything that has to be computed."""
    return [x for x in atoms if not isinstance(x, Literal) and x.aval.size]


def _evaluate(
    apply: Apply, equations: list[Any], values: dict[Any, Any], outputs: Iterable[Any]
) -> list[Any]:
    def read(atom: Any) -> Any:
        aval = atom.aval
        if isinstance(atom, Literal):
            return np.asarray(atom.val, aval.dtype)
        return values[atom] if aval.size else np.zeros(aval.shape, aval.dtype)

    for equation in equations:
        results = apply(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, outputs))


def _bound(equation: Any, operands: list[Any]) -> list[Any]:
    result = equation.primitive.bind(*operands, **equation.params)
    return list(result) if equation.primitive.multiple_results else [result]


def _rewritten(equation: Any, operands: list[Any]) -> list[Any]:
    name = equation.primitive.name
    if name in _CUSTOM_GRADIENTS:
        closed = equation.params["call_jaxpr"]
        inner = closed.jaxpr
        values = zip([*inner.constvars, *inner.invars], [*closed.consts, *operands], strict=True)
        return _evaluate(_rewritten, inner.eqns, dict(values), inner.outvars)
    results = REWRITES[name](equation.params, *operands) if name in REWRITES else None
    return results or _bound(equation, operands)
