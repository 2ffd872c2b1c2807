"""Step a batch of envs, whether they are compiled or run on the host. E counts them.

A step has two parts. `order` is pure, and `serve` reaches the envs. Collection and evaluation are
written around that gap, so a host loop can compile both sides and call an outside env in between.
"""

import abc
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs import Env, EpisodeStatistics, TimeLimit, TimeStep, keys
from maqac_envs.branching import replace_if
from maqac_envs.hosted import copies
from maqac_envs.hosted.env import HostEnv, new_seed
from maqac_envs.tasks import Task, layers
from maqac_envs.types import ArrayTree
from maqac_envs.wrappers import imposed_limit

Carry = TypeVar("Carry")

_MOST_COPIES = 32  # more episodes are played in rounds, since a copy may be a whole simulator
_LONGEST = 120_000  # steps, for an outside env that may never end; Atari's have 108,000


class Order(NamedTuple):
    """What each env is to do. Both flags may be None, which compiles no code for them."""

    state: ArrayTree  # [E, ...]
    action: Array  # [E, A] or [E, A, D]
    seed: Array  # [E, ...]: as `Stepper.seeds` makes them
    restart: Array | None = None  # bool [E]: begin a new episode, in place of the step
    skip: Array | None = None  # bool [E]: nobody reads the answer, so the step may be left out


class Answer(NamedTuple):
    """Where each env is now. An env that cannot go on begins a new episode unasked."""

    state: ArrayTree  # [E, ...]
    timestep: TimeStep  # [E, ...]
    is_new: Array  # bool [E]
    mishaps: dict[str, Array]  # [E]: the metrics that say why an episode could not go on


class Stepper(abc.ABC):
    """Steps copies of `env`. Every method can be traced."""

    keys_per_step: ClassVar[int]
    split: ClassVar[Callable[..., Array]]  # splits a key within an episode

    def __init__(self, env: Env) -> None:
        self.env = env

    @staticmethod
    @abc.abstractmethod
    def seeds(own: Array) -> Array:
        """`Order.seed`, from the keys [E, keys_per_step]."""

    @abc.abstractmethod
    def reset(self, own: Array) -> Answer:
        """Begin an episode with each of the keys [E]."""

    def idle(self, own: Array) -> Answer:
        """Like `reset`, but free of side effects, if need be by leaving it to the first step."""
        return self.reset(own)

    @abc.abstractmethod
    def serve(self, order: Order) -> Answer:
        """Advance every env once."""

    @abc.abstractmethod
    def longest_episode(self) -> int:
        """The step at which an evaluation ends an episode; ValueError if it might never end."""

    @abc.abstractmethod
    def rounds(self, key: Array, episodes: int) -> list[tuple[Array, Array]]:
        """Keys [E] to play with and to reset with, for batches of at least `episodes` in all."""

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which steps these envs, in the form in which it is best called."""
        return jax.jit(function)

    def bind(self, function: Callable[..., Any], policy: Any, *static: Any) -> Callable[..., Any]:
        """A pure `function` with its first arguments, in the form that suits `while_loop`."""
        return functools.partial(function, policy, *static)

    def while_loop(
        self, goes_on: Callable[[Carry], Array], body: Callable[[Carry], Carry], carry: Carry
    ) -> Carry:
        """Repeat a `body` that steps these envs, for as long as any of them [E] `goes_on`."""
        return jax.lax.while_loop(lambda carry: goes_on(carry).any(), body, carry)

    def memory_needed(self, count: int) -> dict[str, tuple[int, int]]:
        """What `count` envs take outside JAX: by setting, a number of things and bytes for each."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release what the envs hold. They can be used again afterwards."""


class CompiledStepper(Stepper):
    """Maps a pure env over the batch."""

    keys_per_step = 2  # to step and to reset
    split = staticmethod(jax.random.split)

    @staticmethod
    def seeds(own: Array) -> Array:
        return own

    def reset(self, own: Array) -> Answer:
        state, timestep = jax.vmap(self.env.reset)(own)
        return Answer(state, timestep, jnp.ones(len(own), bool), {})

    def serve(self, order: Order) -> Answer:
        return jax.vmap(self._serve_one)(order)

    def _serve_one(self, order: Order) -> Answer:
        stepped = self.env.step(order.seed[0], order.state, order.action)
        if order.restart is None:
            return Answer(*stepped, jnp.array(False), {})
        is_new, metrics, mishaps = order.restart, stepped[1].metrics, dict[str, Array]()
        if "diverged" in metrics:
            names = [name for name in ("diverged", "overflowed") if name in metrics]
            mishaps = {name: metrics[name] * ~order.restart for name in names}
            is_new |= mishaps["diverged"] > 0
        state, timestep = replace_if(is_new, lambda: self.env.reset(order.seed[1]), stepped)
        return Answer(state, timestep, is_new, mishaps)

    def longest_episode(self) -> int:
        if self.env.spec.max_steps is None:
            raise ValueError("evaluation needs episodes that end: wrap the env in TimeLimit")
        return self.env.spec.max_steps

    def rounds(self, key: Array, episodes: int) -> list[tuple[Array, Array]]:
        pairs = jax.vmap(jax.random.split)(jax.random.split(key, episodes))
        return [(pairs[:, 0], pairs[:, 1])]


class HostStepper(Stepper):
    """Sends each order to the copies that an outside env keeps for one `purpose`.

    Outside `jit` it calls them directly, so that their errors arrive as they are.
    """

    keys_per_step = 1  # to reset
    split = staticmethod(keys.split)

    def __init__(self, env: Env, purpose: str) -> None:
        super().__init__(env)
        self._purpose, self._limit = purpose, imposed_limit(env)
        for layer in layers(env):
            if isinstance(layer, HostEnv):
                self._host = layer
            # The copies keep the statistics themselves, and `serve` applies the limit.
            elif type(layer) not in (TimeLimit, EpisodeStatistics) and not isinstance(layer, Task):
                raise ValueError(
                    f"{type(layer).__name__} cannot wrap an env that runs on the host; apply "
                    "Gymnasium's or SuperSuit's wrappers inside its factory"
                )

    @staticmethod
    def seeds(own: Array) -> Array:
        return _seeds(own[:, 0])

    def reset(self, own: Array) -> Answer:
        return self._read(self._host.exchange(self._purpose, self._host.first_order(_seeds(own))))

    def idle(self, own: Array) -> Answer:
        return self._read(self._host.blueprint.blank(len(own)))

    def serve(self, order: Order) -> Answer:
        xp: Any = jnp if _is_traced(order) else np
        command = xp.full(len(order.seed), copies.STEP, np.int32)
        for flags, instead in [(order.restart, copies.RESET), (order.skip, copies.WAIT)]:
            if flags is not None:
                command = xp.where(flags, np.int32(instead), command)
        sent = copies.Order(command, order.state, order.seed, order.action)
        return self._read(self._host.exchange(self._purpose, sent))

    def _read(self, answer: copies.Answer) -> Answer:
        timestep = answer.timestep
        if self._limit:
            timestep = timestep.replace(last=timestep.last | (timestep.step >= self._limit))
        return Answer(answer.ticket, timestep, timestep.step == 0, {})

    def longest_episode(self) -> int:
        """The env's own `max_steps` is only a claim, which must not end an episode."""
        return self._limit or max(_LONGEST, self.env.spec.max_steps or 0)

    def rounds(self, key: Array, episodes: int) -> list[tuple[Array, Array]]:
        count = math.ceil(episodes / _MOST_COPIES)
        return [_round_keys(key, index, math.ceil(episodes / count)) for index in range(count)]

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def bind(self, function: Callable[..., Any], policy: Any, *static: Any) -> Callable[..., Any]:
        """A policy that is made of arrays is an argument, so that new weights compile nothing."""
        kinds = Array | np.ndarray | np.generic | numbers.Number
        if not all(isinstance(x, kinds) for x in jax.tree.leaves(policy)):
            return jax.jit(functools.partial(function, policy, *static))
        compiled = jax.jit(function, static_argnums=range(1, len(static) + 1))
        return functools.partial(compiled, policy, *static)

    def while_loop(
        self, goes_on: Callable[[Carry], Array], body: Callable[[Carry], Carry], carry: Carry
    ) -> Carry:
        if _is_traced(carry):
            return super().while_loop(goes_on, body, carry)
        while np.asarray(goes_on(carry)).any():
            carry = body(carry)
        return carry

    def memory_needed(self, count: int) -> dict[str, tuple[int, int]]:
        return self._host.memory_needed(count)

    def close(self) -> None:
        self._host.close()


def stepper_of(env: Env, purpose: str = "collecting") -> Stepper:
    """The way to step `env`. An outside env keeps separate copies for each `purpose`."""
    if any(isinstance(layer, HostEnv) for layer in layers(env)):
        return HostStepper(env, purpose)
    return CompiledStepper(env)


_seeds: Callable[[Array], Array] = jax.jit(jax.vmap(new_seed))


@functools.partial(jax.jit, static_argnums=2)
def _round_keys(key: Array, index: Array, count: int) -> tuple[Array, Array]:
    own = keys.split(jax.random.fold_in(key, index), count + 1)
    return keys.split(own[0], count), own[1:]


def _is_traced(tree: ArrayTree) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))
