"""Run a policy in many envs at once, through any number of episodes."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Env, TimeStep, keys
from maqac_envs.branching import replace_if, select
from maqac_envs.hosted.env import HostEnv, driven, new_seed
from maqac_envs.hosted.lanes import RESET, STEP, Answer, Order
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout import faults
from maqac_rollout.acting import act, memory_of, views_of
from maqac_rollout.history import History
from maqac_rollout.types import PolicyFn, Row
from maqac_rollout.views import Views

_FIRST_PART = 20  # a ramp starts at max_steps // 20

COLLECTING = "collecting"  # the purpose of the copies of an env on the host


class CollectorState(PyTreeNode):
    env_state: ArrayTree  # [E, ...]
    timestep: TimeStep  # [E, ...]: what the next actions will be chosen from
    cut_at: Array  # int32 [E]: the step at which the running episode is cut short, or -1
    age: Array  # int32 [E]: steps made, counted up to `Collector.ramp`
    history: History | None = None  # [E, ...], if a policy with views is to act
    memory: ArrayTree = None  # [E, ...], if a recurrent policy is to act
    fault: Array | None = None  # [E, 2]: kept up to date if it starts as `faults.none`


class Turn(NamedTuple):
    """What a policy has decided for envs on the host, [E, ...]."""

    order: Order
    extras: ArrayTree
    memory: ArrayTree


@dataclasses.dataclass(frozen=True)
class Collector:
    """Steps `num_envs` copies of `env`, and resets each on the step after its `last`.

    The final observation is therefore an ordinary row. A timestep whose `diverged` metric is set
    is dropped: the row before it becomes the `last` one and takes over the flag, and Warp's
    `overflowed` with it.

    For each env's first `ramp` steps, episodes are truncated at a length that grows evenly from a
    twentieth of `spec.max_steps` to all of it.

    An env on the host cannot go back. From any state but its newest, the running episodes are
    truncated and new ones start.
    """

    env: Env
    _: dataclasses.KW_ONLY
    num_envs: int
    ramp: int = 0

    def __post_init__(self) -> None:
        require_integer("num_envs", self.num_envs)
        require_integer("ramp", self.ramp, minimum=0)
        if self.ramp and self.env.spec.max_steps is None:
            raise ValueError("a ramp of episode lengths needs a limit: wrap the env in TimeLimit")

    def init(
        self,
        key: Array,
        *,
        stagger: bool = False,
        views: Views | None = None,
        memory: ArrayTree = None,
    ) -> CollectorState:
        """Reset every env.

        With `stagger`, the first episodes are truncated at points spread evenly over their
        length. Envs that would run in lockstep then deliver every part of an episode, fresh starts
        included, all the time.

        With `views=policy.views`, the state keeps that policy's history, whichever policy acts.
        A recurrent policy needs `memory=policy.initial_memory()`.
        """
        own = keys.split(key, self.num_envs)
        if host := driven(self.env):
            state = self._at(host.exchange(COLLECTING, host.first_order(jax.vmap(new_seed)(own))))
        else:
            state = jax.vmap(lambda key: self._reset(key, jnp.int32(0)))(own)
        return self._prepared(state, stagger, views, memory)

    def _at(self, first: Answer) -> CollectorState:
        age = jnp.zeros(self.num_envs, jnp.int32)
        ticket, timestep = jax.tree.map(jnp.asarray, first)
        return CollectorState(ticket, timestep, self._cut_at(age), age)

    def _prepared(
        self, state: CollectorState, stagger: bool, views: Views | None, memory: ArrayTree
    ) -> CollectorState:
        state = with_memory(_with_history(state, views), memory)
        if not stagger or self.env.spec.max_steps is None:
            return state
        length = self.env.spec.max_steps // (_FIRST_PART if self.ramp else 1)
        cut_at = jnp.asarray(np.arange(self.num_envs) * length // self.num_envs, jnp.int32)
        return state.replace(cut_at=jnp.where(cut_at > 0, cut_at, state.cut_at))

    def _reset(self, key: Array, age: Array) -> CollectorState:
        return CollectorState(*self.env.reset(key), self._cut_at(age), age)

    def _cut_at(self, age: Array) -> Array:
        """For an episode that starts at this `age`."""
        cut_at, limit = jnp.full_like(age, -1), self.env.spec.max_steps
        if self.ramp and limit:
            shortest = max(limit // _FIRST_PART, 1)
            length = shortest + ((limit - shortest) * (age / self.ramp)).astype(jnp.int32)
            cut_at = jnp.where((age < self.ramp) & (length < limit), length, cut_at)
        return cut_at

    def step(
        self, key: Array, state: CollectorState, policy: PolicyFn
    ) -> tuple[CollectorState, Row]:
        """Advance every env once, and return the rows [E, ...] that it acted on.

        Rows hold the env's own observations, also for a policy with views.
        """
        first_memory = memory_of(policy, self.env.spec.num_agents)
        if state.history is None and views_of(policy) is not None:
            _require_fresh(state, "history", "views=policy.views")
            state = _with_history(state, views_of(policy))
        if state.memory is None and first_memory is not None:
            _require_fresh(state, "memory", "memory=policy.initial_memory()")
            state = with_memory(state, first_memory)
        if host := driven(self.env):
            turn = take_turn(key, state, policy)
            answer = host.exchange(COLLECTING, turn.order)
            return answered(self, state, turn, answer, first_memory)

        def step_one(own: Array, state: CollectorState) -> tuple[CollectorState, Row]:
            timestep = state.timestep.replace(last=_is_ending(state))
            memory, action, extras = act(policy, own[0], timestep.obs, state.history, state.memory)
            age = jnp.minimum(state.age + 1, self.ramp)
            outcome = self.env.step(own[1], state.env_state, action)
            stepped = CollectorState(*outcome, state.cut_at, age)
            if "diverged" in timestep.metrics:
                names = [name for name in ("diverged", "overflowed") if name in timestep.metrics]
                flags = {name: stepped.timestep.metrics[name] * ~timestep.last for name in names}
                timestep = timestep.replace(
                    last=timestep.last | (flags["diverged"] > 0),
                    metrics={**timestep.metrics, **flags},
                )
            after = replace_if(timestep.last, lambda: self._reset(own[2], age), stepped)
            row = Row(timestep, action, extras, state.memory)
            return _carried(state, after.replace(memory=memory), row, first_memory), row

        return jax.vmap(step_one)(keys.split(key, (self.num_envs, 3)), state)


def idle(collector: Collector, host: HostEnv, stagger: bool, views: Views | None) -> CollectorState:
    """Like `collector.init`, with no call to the host: the first step starts the episodes."""
    state = collector._at(host.blueprint.blank(collector.num_envs))
    return collector._prepared(state, stagger, views, None)


def take_turn(key: Array, state: CollectorState, policy: PolicyFn) -> Turn:
    """The half of `Collector.step` that comes before the envs on the host."""

    def one(own: Array, state: CollectorState) -> Turn:
        obs = state.timestep.obs
        memory, action, extras = act(policy, own[0], obs, state.history, state.memory)
        command = jnp.where(_is_ending(state), RESET, STEP).astype(jnp.int32)
        return Turn(Order(command, state.env_state, new_seed(own[1]), action), extras, memory)

    return jax.vmap(one)(keys.split(key, (len(state.age), 2)), state)


def answered(
    collector: Collector, state: CollectorState, turn: Turn, answer: Answer, first_memory: ArrayTree
) -> tuple[CollectorState, Row]:
    """The half that comes after them."""

    def one(state: CollectorState, turn: Turn, answer: Answer) -> tuple[CollectorState, Row]:
        timestep, age = answer.timestep, jnp.minimum(state.age + 1, collector.ramp)
        if limit := collector.env.spec.max_steps:
            timestep = timestep.replace(last=timestep.last | (timestep.step >= limit))
        is_new = timestep.step == 0
        cut_at = jnp.where(is_new & (state.timestep.step > 0), collector._cut_at(age), state.cut_at)
        after = CollectorState(answer.ticket, timestep, cut_at, age, memory=turn.memory)
        row = Row(state.timestep.replace(last=is_new), turn.order.action, turn.extras, state.memory)
        return _carried(state, after, row, first_memory), row

    return jax.vmap(one)(state, turn, answer)


def _is_ending(state: CollectorState) -> Array:
    return state.timestep.last | (state.timestep.step == state.cut_at)


def _carried(
    before: CollectorState, after: CollectorState, row: Row, first_memory: ArrayTree
) -> CollectorState:
    """One env's state `after` the `row`, with the history and the faults of that `before` it."""
    if first_memory is not None:
        after = after.replace(memory=select(row.timestep.last, first_memory, after.memory))
    return after.replace(
        history=None if before.history is None else before.history.push(row.action, after.timestep),
        fault=None if before.fault is None else faults.noted(before.fault, row),
    )


def with_memory(state: CollectorState, memory: ArrayTree) -> CollectorState:
    """`state` with a copy of `memory` for each env."""
    count = len(state.age)
    each = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), memory)
    return state.replace(memory=each)


def _require_fresh(state: CollectorState, what: str, argument: str) -> None:
    steps = state.timestep.step
    if isinstance(steps, jax.core.Tracer) or np.any(jax.device_get(steps)):
        raise ValueError(
            f"this policy needs its {what}: start with collector.init(key, {argument})"
        )


def _with_history(state: CollectorState, views: Views | None) -> CollectorState:
    if views is None:
        return state
    start = jax.vmap(functools.partial(History.start, views))
    return state.replace(history=start(state.timestep.obs))


def collect(key: Array, env: Env, policy: PolicyFn, *, steps: int, num_envs: int = 1) -> Row:
    """Rows [num_envs, steps, ...] of `policy` acting in freshly reset envs."""
    require_integer("steps", steps)
    collector = Collector(env, num_envs=num_envs)
    memory = memory_of(policy, env.spec.num_agents)
    reset_key, step_key = jax.random.split(key)
    _, rows = jax.lax.scan(
        lambda state, key: collector.step(key, state, policy),
        collector.init(reset_key, views=views_of(policy), memory=memory),
        jax.random.split(step_key, steps),
    )
    by_env: Row = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), rows)
    return by_env
