"""Make a model's first parameters, and check the model and parameters that a user brings."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.learners import plain_fields
from maqac.learners.base import Algorithm
from maqac.learners.team import Team
from maqac.networks import ActorValue, ContinuousMAQAC, DiscreteMAQAC
from maqac_envs import EnvSpec, Observation, keys, random_action
from maqac_envs.types import ArrayTree

# The settings that only shape the built-in model.
MODEL_SETTINGS = (
    "actor_width",
    "actor_depth",
    "critic_width",
    "critic_depth",
    "twin_critic",
    "critic_layer_norm",
    "critic_bins",
    "value_limit",
    "share_actor",
    "agent_id",
    "critic_action",
    "critic_sees_agent_state",
    "encoder_width",
    "precision",
    "network",
    "entity_width",
    "mixer_width",
    "actor_layer_norm",
)
# A task's tuned values for these rely on one another.
WITH_BINS = ("critic_bins", "twin_critic", "actor_width", "critic_width", "critic_depth")


def require_usable(algorithm: Algorithm, model: Any, spec: EnvSpec) -> None:
    """Raise ValueError if the user's `model` clashes with the env or the learner's settings."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a Flax Linen module, not {type(model)}")
    declared = settings.declared(algorithm)
    ours = set(plain_fields.built_in(algorithm)).intersection(MODEL_SETTINGS)
    # A tuned learner has values for these that its user never chose.
    tuned = {"precision", "share_actor", "value_limit"}
    tuned.update(WITH_BINS if getattr(algorithm, "critic_bins", 0) else ())
    for name in sorted(ours - tuned):
        default = declared[name].default
        if getattr(algorithm, name) not in (default, getattr(model, name, default)):
            raise ValueError(f"{name} has no effect on a model of your own; set it there")
    other_kind = ContinuousMAQAC if spec.discrete else DiscreteMAQAC
    if isinstance(model, other_kind) or (
        isinstance(model, ActorValue) and model.discrete != spec.discrete
    ):
        raise ValueError(
            f"this env's actions are {'discrete' if spec.discrete else 'continuous'}, and the "
            f"model is a {type(model).__name__} for the other kind"
        )


def first_params(
    key: Array,
    team: Team,
    obs: Observation,
    given: ArrayTree,
    *,
    is_users: bool,
    parts: tuple[str, ...] = ("actor", "critic"),
    remembering: tuple[str, ...] = ("actor", "critic"),
) -> tuple[ArrayTree, ArrayTree]:
    """The actor's and the critics' parameters for `obs` [1, ...]: random, or those `given`.

    The critics' are None if they are not among the `parts`.
    """
    data = team.data(obs, random_action(key, team.spec, obs))
    if parts != remembering:  # the critic is a mixer
        data["utility"] = jnp.zeros(obs.active.shape, jnp.float32)
    key = key if is_users else keys.philox(key)
    memories = {}
    if team.memory_width:
        key, *own_keys = jax.random.split(key, 3)
        run, first = jax.tree.map(lambda x: x[None], obs), jnp.ones((1, 1), bool)
        for part, own_key in zip(remembering, own_keys, strict=False):
            remembered, made = team.memory(part).init_with_output(own_key, run, first)
            data[f"{part}_memory"], memories[part] = remembered[0], made["params"]
    variables: Any = team.model.init(key, data)
    if set(variables) != {"params"} or set(variables["params"]) != set(parts):
        found = [f"{kind}/{name}" for kind, names in variables.items() for name in names]
        needed = " and ".join(f"params/{part}" for part in parts)
        raise ValueError(f"model.init must make {needed}, not {found}")
    for part, params in memories.items():
        variables["params"][part]["memory"] = params
    if given is not None:
        require_like(variables, given, "initial_params do not fit the model")
        variables = jax.tree.map(jnp.array, given)  # a copy, safe to donate
    return variables["params"]["actor"], variables["params"].get("critic")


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


def require_actor(
    algorithm: Algorithm, team: Team, action_space: str, params: ArrayTree, obs: Observation
) -> None:
    """Raise ValueError unless the actor is discrete like the env, or else of `action_space`."""
    outputs = jax.eval_shape(team.actor, params, obs)
    shape = (1, team.spec.num_agents, team.spec.action_size)
    kind = "discrete" if team.spec.discrete else action_space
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


def require_q(team: Team, params: ArrayTree, obs: Observation) -> None:
    """Raise ValueError unless the critic gives the values of actions that `team` needs."""
    if isinstance(team.model, ActorValue):
        raise ValueError("this learner's critic must value actions, and ActorValue values states")
    action = jax.eval_shape(lambda: random_action(jax.random.key(0), team.spec, obs))
    shape = jax.eval_shape(team.critic, params, obs, action).shape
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


def require_mixer(team: Team, params: ArrayTree, obs: Observation) -> None:
    """Raise ValueError unless the critic mixes the agents' utilities into one value."""
    problem = "the model's critic must mix data['utility'] into a 'q_value' of shape (1, 1)"
    if isinstance(team.model, ActorValue | DiscreteMAQAC):
        raise ValueError(f"{problem}, as that of ActionValues does")
    if (found := jax.eval_shape(team.mixed, params, obs, 0.0 * obs.active).shape) != (1, 1):
        raise ValueError(f"for a batch of 1, {problem}, not {found}")


def require_value(team: Team, params: ArrayTree, obs: Observation) -> None:
    """Raise ValueError unless the critic gives the values of states that `team` needs."""
    needed = (1, 1 if team.one_value else team.spec.num_agents)
    problem = f"for a batch of 1, the model's critic must give a 'value' of shape {needed}"
    if isinstance(team.model, ContinuousMAQAC | DiscreteMAQAC):
        raise ValueError(f"{problem}, as ActorValue does; this model values actions")
    try:
        found = jax.eval_shape(team.value, params, obs).shape
    except KeyError as error:
        raise ValueError(f"{problem}; it misses {error}") from error
    if found != needed:
        raise ValueError(f"{problem}, not {found}")
