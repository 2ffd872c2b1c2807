"""What an exported file computes: one deterministic decision, on named arrays with a batch axis."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac.deployment.decision import decide, first_state
from maqac.deployment.env_actions import env_actions
from maqac.deployment.signature import Signature, by_name
from maqac.deployment.tracing import Arrays, Trace
from maqac.version import __version__
from maqac_envs import Observation, layouts
from maqac_envs.branching import select

FORMAT_VERSION = 1
NEXT = "next_"  # before an input's name, it names the output to feed back


@dataclasses.dataclass(frozen=True)
class Program:
    trace: Trace  # for one env
    description: dict[str, Any]  # as JSON

    @classmethod
    def of(cls, policy: Any, signature: Signature) -> "Program":
        weights = jax.tree.map(jnp.asarray, policy.learner)  # JAX cannot fold all NumPy arrays
        policy, obs = policy.replace(learner=weights, explore=False), signature.obs
        first = first_state(policy, obs)
        # Every input that is fed back starts from zeros, even if the memory itself does not.
        is_blank = not any(np.any(x) for x in jax.tree.leaves(first))
        given = vars(obs) | first | {"reward": np.zeros(obs.active.shape, np.float32)}
        given["started"] = np.int32(0)

        def decision(arrays: Arrays) -> Arrays:
            inputs = jax.tree.unflatten(jax.tree.structure(given), [arrays[x] for x in shapes])
            state = {name: inputs[name] for name in first}
            state = state if is_blank else select(inputs["started"] > 0, state, first)
            seen = Observation(**{name: inputs[name] for name in vars(obs)})
            state, action = decide(policy, jax.random.key(0), state, seen, inputs["reward"])
            state["started"] = jnp.minimum(inputs["started"] + 1, 1)
            own = {} if policy.interface is None else env_actions(policy.interface, action)
            return {"action": action, **own} | {NEXT + k: x for k, x in by_name(state).items()}

        shapes = {name: _shape(x) for name, x in by_name(given).items()}
        description = {
            "format_version": FORMAT_VERSION,
            "maqac": __version__,
            "spec": layouts.spec_to_json(signature.spec),
            "interface": None if policy.interface is None else policy.interface.to_json(),
        }
        return cls(_pruned(Trace.of(decision, shapes)).plainer(), description)

    def inputs(self, batch: Any) -> dict[str, jax.ShapeDtypeStruct]:
        avals = {name: x.aval for name, x in self.trace.inputs.items()}
        return {k: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for k, x in avals.items()}

    @property
    def outputs(self) -> list[str]:
        return list(self.trace.outputs)

    def __call__(self, /, **inputs: Array) -> Arrays:
        return self.trace.batched(inputs)


def _pruned(whole: Trace) -> Trace:
    """With the actions, and as much of the state as they need, now or in a later step."""
    names = [name for name in whole.outputs if not name.startswith(NEXT)]
    while True:
        trace = whole.only(names)
        fed = [NEXT + name for name in trace.inputs if NEXT + name in whole.outputs]
        if set(fed) <= set(names):
            break
        names += [name for name in fed if name not in names]
    if not trace.inputs:
        raise ValueError("this policy's action depends on nothing that it sees")
    return trace


def _shape(x: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype))
