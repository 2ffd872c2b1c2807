"""JaxMARL's envs under the contract. Shapes: A agents, D actions, F features."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs.adapters import jaxmarl_tasks
from maqac_envs.imports import quiet_import
from maqac_envs.records import source_of
from maqac_envs.tasks import Task
from maqac_envs.types import ArrayTree, Env, EnvSpec, Observation, TimeStep
from maqac_envs.validation import require_integer, require_known, require_shape
from maqac_envs.wrappers import ActionScale

# These restart inside `step_env`, so the final observation cannot be had from them.
_SELF_RESETTING = tuple(f"jaxmarl.environments.{name}" for name in ("coin_game", "mabrax", "storm"))


def from_jaxmarl(env: Any, *, shared_reward: bool | None = None, **options: Any) -> Env:
    """Adapt a JaxMARL env whose actions are all `Discrete` or all `Box`.

    It keeps its id, or else its class's name. A variant of a built-in task takes that task's tuned
    settings, and one that equals the task takes its id too.

    Args:
        env: an unwrapped `MultiAgentEnv`, or its id in JaxMARL, such as "MPE_simple_tag_v3".
        shared_reward: True makes the agents one team, paid the mean of their rewards. The default
            is True for SMAX against a built-in enemy, and False for any other env.
        **options: for `jaxmarl.make`, if `env` is an id.
    """
    jaxmarl = _import_jaxmarl()
    if shared_reward is not None and not isinstance(shared_reward, bool):
        raise ValueError(f"shared_reward must be True, False or None, not {shared_reward!r}")
    id = env if isinstance(env, str) else None
    if isinstance(env, str):
        require_known("JaxMARL env", env, jaxmarl.registered_envs)
        try:
            env = jaxmarl.make(env, **options)
        except (AssertionError, ImportError, NotImplementedError, TypeError) as error:
            raise ValueError(f"JaxMARL cannot make {env!r}: {error}") from error
    elif options:
        raise ValueError(f"options ({', '.join(options)}) go with an id, not with an env object")
    _require_supported(env)

    adapted, kin = _adapted(env, shared_reward), jaxmarl_tasks.kin(jaxmarl, env)
    if kin is not None:
        usual = jaxmarl_tasks.build(jaxmarl, kin)
        if jaxmarl_tasks.is_same(env, usual) and adapted.spec == _adapted(usual, None).spec:
            return Task(adapted, kin, {})
    options = options if id else jaxmarl_tasks.attributes(env)
    options["shared_reward"] = adapted.spec.shared_reward
    source = source_for(id) if id else source_of(env)
    return Task(adapted, id or type(env).__name__, options, source=source, tuned_as=kin)


def source_for(id: str) -> str:
    """The `source` of the task that `from_jaxmarl(id, **task.options)` builds again."""
    return f"jaxmarl:{id}"


def make_built_in(id: str) -> Env:
    return _adapted(jaxmarl_tasks.build(_import_jaxmarl(), id), None)


def _adapted(env: Any, shared_reward: bool | None) -> Env:
    kinds = _import_jaxmarl().environments
    one_side = isinstance(env, kinds.smax.heuristic_enemy_smax_env.EnemySMAX)
    smax = one_side or isinstance(env, kinds.SMAX)
    max_steps = getattr(env, "max_steps", None)
    if max_steps is not None:
        require_integer("the env's max_steps", max_steps)
        # These two compare the clock with the limit before they advance it.
        max_steps = int(max_steps) + (smax or isinstance(env, kinds.SimpleMPE))

    spaces = [env.action_space(agent) for agent in env.agents]
    discrete = _is_discrete(spaces)
    sizes = [int(space.n) if discrete else math.prod(space.shape) for space in spaces]
    spec = EnvSpec(
        num_agents=len(spaces),
        action_size=max(sizes),
        discrete=discrete,
        max_steps=max_steps,
        shared_reward=one_side if shared_reward is None else shared_reward,
    )
    adapted = (_SMAX if smax else _Adapter)(env, spec, sizes)
    return adapted if discrete else ActionScale(adapted, *_bounds(spaces, spec.action_size))


def _import_jaxmarl() -> Any:
    try:
        with quiet_import("jaxmarl"):
            import jaxmarl
    except ModuleNotFoundError as error:
        if error.name != "jaxmarl":
            raise
        raise ValueError('this env needs JaxMARL: pip install "maqac[jaxmarl]"') from None
    return jaxmarl


def _require_supported(env: Any) -> None:
    name = type(env).__name__
    if not isinstance(env, _import_jaxmarl().environments.MultiAgentEnv):
        raise ValueError(f"expected a JaxMARL id or a MultiAgentEnv with no wrapper, not {name}")
    if any(kind.__module__.startswith(_SELF_RESETTING) for kind in type(env).__mro__):
        raise ValueError(f"{name} is not supported: its step_env hides the final observation")
    if not _implements(env, "step_env"):
        raise ValueError(f"{name} needs a step_env method, which steps without resetting")


def _implements(env: Any, method: str) -> bool:
    """Whether `env` has more than the base class's placeholder."""
    base = _import_jaxmarl().environments.MultiAgentEnv
    return method in vars(env) or getattr(type(env), method, None) != getattr(base, method, None)


def _is_discrete(spaces: Sequence[Any]) -> bool:
    # By name, because envs use gymnax's spaces as well as JaxMARL's.
    kinds = {type(space).__name__ for space in spaces}
    if kinds not in ({"Discrete"}, {"Box"}):
        found = " and ".join(sorted(kinds))
        raise ValueError(f"action spaces must be all Discrete or all Box, not {found}")
    return kinds == {"Discrete"}


def _bounds(spaces: Sequence[Any], size: int) -> Any:
    """[2, A, D]: the low and the high ends, both zero in the padding."""
    bounds = np.zeros((2, len(spaces), size))
    for i, space in enumerate(spaces):
        ends = [np.broadcast_to(end, space.shape).ravel() for end in (space.low, space.high)]
        bounds[:, i, : ends[0].size] = ends
    if not np.isfinite(bounds).all():
        raise ValueError("a Box action space needs finite bounds, to map [-1, 1] onto")
    return bounds


def _flatten(tree: ArrayTree) -> Array:
    return jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(tree)])


def _stack_padded(rows: Sequence[Array]) -> Array:
    size = max(row.size for row in rows)
    return jnp.stack([jnp.pad(row, (0, size - row.size)) for row in rows])


def _strongly_typed(tree: ArrayTree) -> ArrayTree:
    """Weak types that differ between reset and step would make a jitted caller compile twice."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, arrays)


class _State(PyTreeNode):
    inner: ArrayTree
    step: Array  # int32 []
    active: Array  # bool [A]


class _Adapter(Env):
    """Any JaxMARL env. Continuous actions are in the env's own units."""

    def __init__(self, env: Any, spec: EnvSpec, action_sizes: list[int]) -> None:
        self._env = env
        self._spec = spec
        self._action_sizes = action_sizes
        # Hanabi has a name of its own for the mask.
        masks = [
            name for name in ("get_avail_actions", "get_legal_moves") if _implements(env, name)
        ]
        self._legal = getattr(env, masks[0]) if masks and spec.discrete else None

    @property
    def spec(self) -> EnvSpec:
        return self._spec

    def reset(self, key: Array) -> tuple[_State, TimeStep]:
        obs, inner = self._env.reset(key)
        state = _State(_strongly_typed(inner), jnp.int32(0), jnp.ones(self.spec.num_agents, bool))
        return state, TimeStep.first(self._observe(obs, state), metrics=self._metrics(inner))

    def step(self, key: Array, state: _State, action: Array) -> tuple[_State, TimeStep]:
        actions = self._split(action)
        obs, inner, rewards, dones, _ = self._env.step_env(key, state.inner, actions)
        step = state.step + 1
        timed_out = step >= (self.spec.max_steps or jnp.inf)
        last = timed_out | jnp.asarray(dones["__all__"], bool).reshape(())
        active, terminated = self._outcome(key, state, actions, inner, dones, timed_out)

        reward = self._stack(rewards, jnp.float32)
        if self.spec.shared_reward:
            # The mean, in a form that leaves equal rewards exactly as they are.
            reward = jnp.full_like(reward, reward[0] + (reward - reward[0]).mean())
            terminated = jnp.full_like(terminated, last & terminated.all())
        state = _State(_strongly_typed(inner), step, active)
        return state, TimeStep(
            obs=self._observe(obs, state),
            reward=reward,
            terminated=terminated,
            last=last,
            step=step,
            metrics=self._metrics(inner),
        )

    def _outcome(
        self, key: Array, before: _State, actions: Any, after: Any, dones: Any, timed_out: Array
    ) -> tuple[Array, Array]:
        """(active, terminated), each bool [A]."""

        def ended(dones: Any) -> Array:
            return self._stack(dones, bool) | jnp.asarray(dones["__all__"], bool).reshape(())

        # JaxMARL has one flag for both kinds of end. Whoever is still done when the same step is
        # taken with the clock at zero has really ended. XLA keeps only what that flag depends on.
        inner, untimed = before.inner, jnp.zeros_like(before.active)
        if self.spec.max_steps and dataclasses.is_dataclass(type(inner)) and hasattr(inner, "step"):
            rewound = dataclasses.replace(inner, step=jnp.zeros_like(inner.step))
            untimed = ended(self._env.step_env(key, rewound, actions)[3])
        terminated = ~before.active | jnp.where(timed_out, untimed, ended(dones))
        return ~terminated, terminated

    def _global_state(self, obs: Any, rows: list[Array]) -> Array:
        return jnp.concatenate(rows)

    def _metrics(self, inner: Any) -> dict[str, Array]:
        return {}

    def _observe(self, obs: Any, state: _State) -> Observation:
        rows = [_flatten(obs[agent]) for agent in self._env.agents]
        if self._legal is None:
            mask = jnp.arange(self.spec.action_size) < jnp.array(self._action_sizes)[:, None]
        else:
            legal = self._legal(state.inner)
            mask = _stack_padded([jnp.asarray(legal[agent], bool) for agent in self._env.agents])
        return Observation(
            agent_state=_stack_padded(rows),
            global_state=self._global_state(obs, rows)[None],
            action_mask=mask,
            active=state.active,
        )

    def _split(self, action: Array) -> dict[str, Array]:
        env, action = self._env, jnp.asarray(action)
        if self.spec.discrete:
            require_shape("action", action, (self.spec.num_agents,))
            return dict(zip(env.agents, action, strict=True))
        return {
            agent: row[:size].reshape(env.action_space(agent).shape)
            for agent, row, size in zip(env.agents, action, self._action_sizes, strict=True)
        }

    def _stack(self, values: Any, dtype: Any) -> Array:
        """[A], from one number per agent."""
        return jnp.stack([jnp.asarray(values[a], dtype).reshape(()) for a in self._env.agents])


class _SMAX(_Adapter):
    """A dead unit still earns its side's reward, so its return ends only with the battle."""

    def _survivors(self, inner: Any) -> tuple[Array, Array]:
        """Whether any ally lives, and whether any enemy does."""
        alive = getattr(inner, "state", inner).unit_alive  # nested if the enemy is built in
        return alive[: self._env.num_allies].any(), alive[self._env.num_allies :].any()

    def _outcome(
        self, key: Array, before: _State, actions: Any, after: Any, dones: Any, timed_out: Array
    ) -> tuple[Array, Array]:
        allies, enemies = self._survivors(after)
        terminated = jnp.full(self.spec.num_agents, ~(allies & enemies))
        return ~self._stack(dones, bool) & ~terminated, terminated

    def _global_state(self, obs: Any, rows: list[Array]) -> Array:
        return _flatten(obs["world_state"])

    def _metrics(self, inner: Any) -> dict[str, Array]:
        allies, enemies = self._survivors(inner)
        return {"win": (allies & ~enemies).astype(jnp.float32)}
