"""A GRU over what the agents have seen. Shapes: T steps, A agents, H units, N streams."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac.networks.entities import repeated
from maqac.networks.inputs import Inputs, agent_ids
from maqac.networks.modules import MLP
from maqac.networks.precision import float32_products, transposed_product
from maqac_envs import Observation
from maqac_envs.entities import Layout

# Before training, the units forget over 2 to this many steps. With no such spread, all would halve
# at each step, and a gradient would hardly reach what was seen eight steps earlier.
_LONGEST_SPAN = 16


class Memory(nn.Module):
    """From observations [T, ..., A] to what is remembered after each one, [T, ..., A, H].

    An actor's memory reads each agent's own observation. A critic's reads the global state too,
    and if the agents share that, it is one memory of all their observations: A is then 1.
    It starts from zeros with an episode, and again when an agent has been inactive.
    """

    width: int
    part: str = "actor"  # or "critic"
    shared: bool = True  # False gives each agent weights of its own
    agent_id: bool = False
    encoder_width: int = 0
    precision: str = "float32"
    entities: Layout = ()
    global_entities: Layout = ()
    entity_width: int = 32

    @nn.compact
    def __call__(self, obs: Observation, first: Array, memory: Array | None = None) -> Array:
        """`first` [T, ...] marks the starts of episodes. `memory` is that before step 0."""
        x, images = self._read(obs, "agent_state")
        active, size = obs.active, x.shape[-1]
        layout = repeated(self.entities, 0, size, 1)
        if self.part == "critic":
            state, state_images = self._read(obs, "global_state")
            if state.shape[-2] == 1:
                layout = repeated(self.entities, 0, size, x.shape[-2])
                x, active = x.reshape(*state.shape[:-1], -1), active.any(-1, keepdims=True)
                images = [i.reshape(*state.shape[:-1], -1, *i.shape[-2:]) for i in images]
            layout += repeated(self.global_entities, x.shape[-1], 0, 1, prefix="global_")
            x, images = jnp.concatenate([x, state], -1), images + state_images
        if self.agent_id and x.shape[-2] > 1:
            x = jnp.concatenate([x, agent_ids(x)], -1)
        if memory is None:
            memory = jnp.zeros((*active.shape[1:], self.width), jnp.float32)
        was_active = jnp.concatenate([jnp.ones_like(active[:1]), active[:-1]])
        cell = (_Cell if self.shared else _CellPerAgent)(
            self.width, self.encoder_width, self.precision, layout, self.entity_width, name="gru"
        )
        remembered = cell(x, images, was_active & ~first[..., None], memory)
        return jnp.where(active[..., None], remembered, 0)

    @nn.nowrap
    def _read(self, obs: Observation, name: str) -> tuple[Array, list[Array]]:
        inputs, leaves = Inputs.read(obs), jax.tree.leaves(getattr(obs, name))
        size = sum(math.prod(x.shape[obs.active.ndim :]) for x in leaves)
        if self.encoder_width:
            return inputs.features_and_images(name, size)
        return inputs.features(name, size), []


class _Cell(nn.Module):
    """One hidden layer, which reads all steps at once, and the GRU."""

    width: int
    encoder_width: int
    precision: str
    layout: Layout
    entity_width: int

    @nn.compact
    def __call__(self, x: Array, images: Sequence[Array], keep: Array, memory: Array) -> Array:
        width, steps, bound = self.width, len(x), self.width**-0.5
        options: dict[str, Any] = {"encoder_width": self.encoder_width, "precision": self.precision}
        options |= {"layout": self.layout, "entity_width": self.entity_width}
        gates = MLP(width, 1, 3 * width, nn.relu, False, **options, name="inputs")(x, images)
        spans = np.log(np.linspace(1, _LONGEST_SPAN - 1, width, dtype=np.float32))
        gates += np.pad(spans, width)
        uniform = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
        kernel = self.param("kernel", uniform, (width, 3 * width), jnp.float32)
        remembered: Array = gru(
            float32_products(self.precision),
            kernel,
            gates.reshape(steps, -1, 3 * width),
            keep.reshape(steps, -1, 1),
            memory.reshape(-1, width),
        )
        return remembered.reshape(*keep.shape, width)


_CellPerAgent = nn.vmap(
    _Cell,
    in_axes=(-2, -4, -1, -2),
    out_axes=-2,
    variable_axes={"params": 0},
    split_rngs={"params": True},
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def gru(precision: Any, kernel: Array, gates: Array, keep: Array, memory: Array) -> Array:
    """The states [T, N, H] of a GRU that starts from `memory` [N, H].

    `gates` [T, N, 3H] is the inputs' share of the reset gate, the update gate and the candidate,
    and `kernel` [H, 3H] gives the state's share. Where `keep` [T, N, 1] is False, the step starts
    from zeros. The gradient is written out, so that the kernel's is one product after the loop.
    """
    return _forward(precision, kernel, gates, keep, memory)[0]


def _forward(
    precision: Any, kernel: Array, gates: Array, keep: Array, memory: Array
) -> tuple[Array, Any]:
    def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        before = jnp.where(inputs[1], state, 0)
        given = jnp.split(inputs[0], 3, -1)
        own = jnp.split(jnp.dot(before, kernel, precision=precision), 3, -1)
        reset, update = _sigmoid(given[0] + own[0]), _sigmoid(given[1] + own[1])
        candidate = jnp.tanh(given[2] + reset * own[2])
        state = candidate + update * (before - candidate)
        return state, (state, (before, reset, update, candidate, own[2]))

    _, (states, parts) = jax.lax.scan(step, memory, (gates, keep))
    return states, (kernel, keep, parts)


def _backward(precision: Any, saved: Any, by_states: Array) -> tuple[Array, Array, None, Array]:
    kernel, keep, parts = saved
    turned = kernel.T

    def step(by_state: Array, inputs: Any) -> tuple[Array, Any]:
        by_output, keep, (before, reset, update, candidate, recalled) = inputs
        by_state += by_output
        by_candidate = by_state * (1 - update) * (1 - candidate**2)
        by_update = by_state * (before - candidate) * update * (1 - update)
        by_reset = by_candidate * recalled * reset * (1 - reset)
        by_own = jnp.concatenate([by_reset, by_update, by_candidate * reset], -1)
        by_before = by_state * update + jnp.dot(by_own, turned, precision=precision)
        return jnp.where(keep, by_before, 0), (by_own, by_candidate)

    by_memory, (by_own, by_candidate) = jax.lax.scan(
        step, jnp.zeros_like(by_states[0]), (by_states, keep, parts), reverse=True
    )
    width = len(kernel)
    by_kernel = transposed_product(
        parts[0].reshape(-1, width), by_own.reshape(-1, 3 * width), precision
    )
    return by_kernel, jnp.concatenate([by_own[..., :-width], by_candidate], -1), None, by_memory


gru.defvjp(_forward, _backward)


def _sigmoid(x: Array) -> Array:
    """By tanh, for which a CPU has a faster kernel."""
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
