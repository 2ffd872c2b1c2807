"""Read a recording for an env that is written in JAX, in the shapes of its own observations."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from maqac_envs import Env, Observation
from maqac_envs.hosted.actions import Ranges
from maqac_envs.types import ArrayTree
from maqac_rollout.converters.actions import ActionReader
from maqac_rollout.converters.steps import Steps
from maqac_rollout.types import Row


def steps_for(env: Env, given: Mapping[str, Any]) -> Steps:
    steps = Steps(given, [str(index) for index in range(env.spec.num_agents)])
    differs = (steps.rewards != steps.rewards[:, :1]).any(axis=1)
    if env.spec.shared_reward and differs.any():
        raise ValueError(
            f"rewards[{differs.argmax()}] differs between the agents, who share one reward in this "
            "env; give the team's rewards, as [steps]"
        )
    return steps


def rows_for(env: Env, steps: Steps, reader: ActionReader) -> Row:
    first = jax.device_get(jax.jit(lambda key: env.reset(key)[1].obs)(jax.random.key(0)))
    acts, field = steps.episodes.acts, steps.of_steps("actions")
    seen = _observed(steps, "observations", first.agent_state, acts)
    masks, shape = _masks(env, steps, first), first.action_mask.shape
    actions: NDArray[Any]
    if env.spec.discrete:
        reader.require_no_bounds()
        actions = field.shaped(shape[:1]).whole(0, shape[1] - 1, acts).astype(np.int32)
    else:
        unit = Ranges(shape, "float32", (-1.0,) * math.prod(shape), (1.0,) * math.prod(shape))
        actions = reader.continuous(field, unit, acts[..., None] & masks[~steps.episodes.last])
    columns: Any = masks, steps.episodes.active
    obs = Observation(seen, _global_state(steps, first, seen), columns[0], columns[1])
    return steps.rows(obs, actions, shared_reward=env.spec.shared_reward)


def _observed(steps: Steps, name: str, like: ArrayTree, counts: ArrayLike = True) -> ArrayTree:
    """[M, ...] for each leaf of `like`."""

    def leaf(path: Any, x: NDArray[Any]) -> NDArray[Any]:
        inner = "/" + jax.tree_util.keystr(path, simple=True, separator="/") if path else ""
        return steps.observed(name + inner, lambda y: y.shaped(x.shape).cast(x.dtype), counts)

    return jax.tree.map_with_path(leaf, like)


def _global_state(steps: Steps, first: Observation, seen: ArrayTree) -> ArrayTree:
    """The observations stand in only for an env whose global state is made of just them."""
    if steps.fields.names("global_states"):
        return _observed(steps, "global_states", first.global_state)
    own, (whole, structure) = (
        jax.tree.leaves(first.agent_state),
        jax.tree.flatten(first.global_state),
    )
    if [x.tobytes() for x in own] != [x.tobytes() for x in whole]:
        shapes = " and ".join(str(["steps", *x.shape]).replace("'", "") for x in whole)
        raise ValueError(
            f"this env's critics see more than the observations, so give global_states {shapes}"
        )
    pairs = zip(jax.tree.leaves(seen), whole, strict=True)
    return jax.tree.unflatten(structure, [x.reshape(len(x), *y.shape) for x, y in pairs])


def _masks(env: Env, steps: Steps, first: Observation) -> Any:
    """[M, A, D]. Continuous masks mark an agent's real dimensions, which never change."""
    episodes = steps.episodes
    if steps.fields.names("action_masks"):
        return _observed(steps, "action_masks", first.action_mask, episodes.acts)
    usual = first.action_mask | ~first.active[:, None]
    if env.spec.discrete and not usual.all():
        agents, choices = usual.shape
        raise ValueError(
            f"this env forbids some actions, so give action_masks [steps, {agents}, {choices}]"
        )
    return np.tile(usual, (len(episodes.active), 1, 1))
