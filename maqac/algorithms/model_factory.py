"""Make a learner's model and first parameters, and check those that a user brings."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.algorithms.team import Team
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC
from maqac.networks.models import MAQAC
from maqac_envs import EnvSpec, Observation, keys, random_action
from maqac_envs.types import ArrayTree

if TYPE_CHECKING:
    from maqac.algorithms.actor_critic import ActorCritic

# The settings that only shape the built-in model.
MODEL_SETTINGS = (
    "actor_width",
    "actor_depth",
    "critic_width",
    "critic_depth",
    "twin_critic",
    "critic_layer_norm",
    "share_actor",
    "agent_id",
    "critic_action",
    "critic_sees_agent_state",
    "encoder_width",
    "precision",
)


def encoder_width(algorithm: "ActorCritic") -> int:
    """The setting, unless the user's model or weights say otherwise."""
    if algorithm.model is not None:
        return algorithm.model.encoder_width if isinstance(algorithm.model, MAQAC) else 0
    names = [
        jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(algorithm.initial_params)
    ]
    if names and not any("encoder" in name for name in names):  # trained on flattened images
        return 0
    return algorithm.encoder_width


def make_team(algorithm: "ActorCritic", spec: EnvSpec, obs: Observation) -> Team:
    """The user's model, or else the one that the settings describe."""
    one_value = {"auto": spec.shared_reward, "team": True, "agent": False}[algorithm.value_per]
    if algorithm.model is not None:
        if not isinstance(algorithm.model, nn.Module):
            raise ValueError(f"model must be a Flax Linen module, not {type(algorithm.model)}")
        # The default task's learner has values for these two that its user never chose.
        for name in sorted(set(MODEL_SETTINGS) - {"precision", "share_actor"}):
            default = settings.declared(algorithm)[name].default
            if getattr(algorithm, name) not in (default, getattr(algorithm.model, name, default)):
                raise ValueError(f"{name} has no effect on a model of your own; set it there")
        if isinstance(algorithm.model, ContinuousMAQAC if spec.discrete else DiscreteMAQAC):
            raise ValueError(
                f"this env's actions are {'discrete' if spec.discrete else 'continuous'}, and the "
                f"model is a {type(algorithm.model).__name__}"
            )
        return Team(algorithm.model, spec, one_value)

    agent_size, global_size = (
        sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(state))
        for state in (obs.agent_state, obs.global_state)
    )
    options: dict[str, Any] = {
        "agent_obs_shape": agent_size,
        "global_obs_shape": global_size,
        "action_shape": spec.action_size,
        "twin_critic": algorithm.twin_critic,
        "actor_head_hidden_size": algorithm.actor_width,
        "actor_head_layer_num": algorithm.actor_depth - 1,
        "critic_head_hidden_size": algorithm.critic_width,
        "critic_head_layer_num": algorithm.critic_depth - 1,
        "norm_type": "LN" if algorithm.critic_layer_norm else None,
        "actor_norm": False,
        "share_actor": algorithm.share_actor,
        "agent_id": algorithm.agent_id,
        "critic_action": algorithm.critic_action,
        "critic_sees_agent_state": algorithm.critic_sees_agent_state,
        "encoder_width": encoder_width(algorithm),
        "precision": algorithm.precision,
    }
    if spec.discrete:
        return Team(DiscreteMAQAC(**options), spec, one_value)
    value_per = "team" if one_value and algorithm.critic_action == "joint" else "agent"
    model = ContinuousMAQAC(**options, action_space=algorithm._action_space, value_per=value_per)
    return Team(model, spec, one_value)


def first_params(
    key: Array, algorithm: "ActorCritic", team: Team, obs: Observation
) -> tuple[ArrayTree, ArrayTree]:
    """The actor's and the critics' parameters, for `obs` [1, ...]."""
    action = random_action(key, team.spec, obs)
    key = keys.quick(key) if algorithm.model is None else key
    variables = team.model.init(key, team.data(obs, action))
    if set(variables) != {"params"} or set(variables["params"]) != {"actor", "critic"}:
        found = [f"{kind}/{name}" for kind, parts in variables.items() for name in parts]
        raise ValueError(f"model.init must make params/actor and params/critic, not {found}")
    if algorithm.initial_params is not None:
        require_like(variables, algorithm.initial_params, "initial_params do not fit the model")
        variables = jax.tree.map(jnp.array, algorithm.initial_params)  # a copy, safe to donate
    actor, critic = variables["params"]["actor"], variables["params"]["critic"]
    _check_actor(algorithm, team, jax.eval_shape(team.actor, actor, obs))
    _check_critic(team, jax.eval_shape(team.critic, critic, obs, action).shape)
    return actor, critic


def require_like(expected: ArrayTree, given: ArrayTree, problem: str) -> None:
    """Raise ValueError, starting with `problem`, for the first array that differs in shape."""
    needed, found = (
        {
            jax.tree_util.keystr(path, simple=True, separator="/"): f"of shape {jnp.shape(x)}"
            for path, x in jax.tree.leaves_with_path(tree)
        }
        for tree in (expected, given)
    )
    for name in needed | found:
        if needed.get(name) != found.get(name):
            raise ValueError(
                f"{problem}: {name} is {found.get(name, 'absent')} "
                f"in them, and {needed.get(name, 'absent')} in the model"
            )


def _check_actor(algorithm: "ActorCritic", team: Team, outputs: Any) -> None:
    shape = (1, team.spec.num_agents, team.spec.action_size)
    kind = "discrete" if team.spec.discrete else algorithm._action_space
    name, expected = {
        "discrete": ("logit", [shape]),
        "regression": ("action", [shape]),
        "reparameterization": ("logit", [shape, shape]),
    }[kind]
    found = outputs.get(name) if isinstance(outputs, Mapping) else None
    if [x.shape for x in jax.tree.leaves(found)] != expected:
        raise ValueError(
            f"{type(algorithm).__name__} needs a {kind} actor here, with {name!r} of shape "
            f"{' and '.join(map(str, expected))}; the model gives "
            f"{jax.tree.map(lambda x: list(x.shape), outputs)}"
        )


def _check_critic(team: Team, shape: tuple[int, ...]) -> None:
    spec = team.spec
    allowed: list[tuple[int, ...]] = [(1, spec.num_agents)]
    if spec.discrete:
        allowed = [(1, spec.num_agents, spec.action_size)]
    elif team.one_value:
        allowed.append((1, 1))
    if shape[1:] not in allowed:
        raise ValueError(
            f"for a batch of 1, the model's q_value must have shape "
            f"{' or '.join(map(str, allowed))} after any axis of critics, not {shape[1:]}"
        )
