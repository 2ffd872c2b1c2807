"""One agent's part of a built-in model, at a cost that does not grow with the team.

Shapes: C critics, B batch, A agents, D actions, H units of a critic's first layer.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from maqac.learners.observations import InSequence, fields
from maqac.learners.team import Team
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC
from maqac.networks.torsos import MLP
from maqac_envs import Observation
from maqac_envs.types import ArrayTree

_FIRST_LAYER = "hidden_0"


def is_divisible(team: Team) -> bool:
    """Whether this module can take the model apart, and an action reaches one value's gradient."""
    model = team.model
    if type(model) is ContinuousMAQAC:
        is_spread = team.one_value and (model.value_per, model.critic_action) == ("agent", "joint")
        return team.spec.num_agents > 1 and not is_spread
    return team.spec.num_agents > 1 and type(model) is DiscreteMAQAC


def part_of(tree: ArrayTree, agent: Array, axis: int) -> ArrayTree:
    """The agent's entries, with `axis` kept at a length of 1."""
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, agent, axis), tree)


def observation(obs: Observation, agent: Array) -> Observation:
    """What the agent's actor reads of `obs`, as if it were a team of one."""

    def alone(obs: Observation) -> Observation:
        names = "agent_state", "action_mask", "active"
        own = part_of({name: getattr(obs, name) for name in names}, agent, obs.active.ndim - 1)
        return obs.replace(**own, global_state=None)

    obs = _with_its_runs(alone, obs)
    if isinstance(obs, InSequence):
        return obs.replace(runs=obs.runs.replace(memory=part_of(obs.runs.memory, agent, 1)))
    return obs


def actor(team: Team, params: ArrayTree, obs: Observation, agent: Array) -> Any:
    """The agent's part of `team.actor`, from its part of the parameters and its `observation`."""
    # A team of one would make up its own id. So the id comes in as the last of the features.
    ids = [jax.nn.one_hot(agent, team.spec.num_agents, dtype=jnp.float32)] * team.model.agent_id
    team = dataclasses.replace(team, model=team.model.clone(agent_id=False))

    def ids_for(obs: Observation) -> list[Array]:
        return [jnp.broadcast_to(x, (*obs.active.shape, len(x))) for x in ids]

    features = ids_for(obs)
    if team.memory_width:
        named = _with_its_runs(lambda x: x.replace(agent_state=(x.agent_state, ids_for(x))), obs)
        features.insert(0, team.memory_at("actor", params, named))
    data = {"obs": fields(obs), "actor_memory": jnp.concatenate(features, -1) if features else None}
    return team.model.apply({"params": {"actor": params}}, data, mode="compute_actor")


class _Opened(NamedTuple):
    """One critic at one joint action."""

    mlp: nn.Module
    params: ArrayTree
    inputs: Array  # [B, A or 1, F]
    product: Array  # [B, A or 1, H]: the output of its first layer


@dataclasses.dataclass(frozen=True)
class Critics:
    """The critics at one joint action, cut open after the first layer's product.

    That product is linear in the actions, so a change of one agent's is a small sum added to it.
    """

    q: Array  # as `Team.critic` gives it
    each: list[_Opened]
    by_action: Array  # [C, A or 1, D, H]: the first layer's weights of its last inputs, the actions
    team: Team

    @classmethod
    def at(cls, team: Team, params: ArrayTree, obs: Observation, action: Array) -> "Critics":
        each, products = [], []

        def record(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
            output, module = call(*args, **options), context.module
            if context.method_name != "__call__":
                return output
            if module.name == _FIRST_LAYER:
                products.append(output)
            elif isinstance(module, MLP) and module.path[:-1] == ("critic",):
                product = products[-1].reshape(*args[0].shape[:-1], -1)
                each.append(_Opened(module.clone(), params[module.name], args[0], product))
            return output

        with nn.intercept_methods(record):
            q = team.critic(params, obs, action)
        seen = team.spec.num_agents if team.model.critic_action == "joint" else 1
        size = team.spec.action_size
        rows = jnp.stack([x.params[_FIRST_LAYER]["kernel"][-seen * size :] for x in each])
        return cls(q, each, rows.reshape(len(each), seen, size, -1), team)

    def shift(self, agent: Array, change: Array) -> Array:
        """[C, B, H]: what a `change` [B, 1, D] of the agent's action adds to the products."""
        rows = _own(self.by_action, agent)
        return jnp.stack([jnp.dot(change[:, 0], x, precision="highest") for x in rows])

    def value(self, agent: Array, shift: Array) -> Array:
        """The output [C, B, D or 1] that the agent pursues, with `shift` added to its products."""

        def output(critic: _Opened, more: Array) -> Any:
            def skip(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
                if _is_first_layer(context):
                    return _own(critic.product, agent) + more
                return call(*args, **options)

            with nn.intercept_methods(skip):  # of the inputs, only targeted entities are read
                return critic.mlp.apply({"params": critic.params}, _own(critic.inputs, agent))

        outputs = jnp.stack([output(*pair) for pair in zip(self.each, shift, strict=True)])
        if isinstance(model := self.team.model, ContinuousMAQAC):
            return self.team.stretched(model.q_value(outputs))[..., None]
        return outputs


def _own(x: Array, agent: Array) -> Array:
    """The agent's entry on the second axis, or the only one."""
    return x[:, 0] if x.shape[1] == 1 else x[:, agent]


def _is_first_layer(context: Any) -> bool:
    return (context.module.name, context.method_name) == (_FIRST_LAYER, "__call__")


def _with_its_runs(change: Callable[[Observation], Observation], obs: Observation) -> Observation:
    obs = change(obs)
    if isinstance(obs, InSequence):
        return obs.replace(runs=obs.runs.replace(obs=change(obs.runs.obs)))
    return obs
