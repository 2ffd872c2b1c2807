"""Find what all agents see alike, so that a replay can keep it once."""

import jax

from maqac_envs.mujoco.split import Split
from maqac_envs.rendering.pixels import Pixels
from maqac_envs.tasks import Task, layers
from maqac_envs.types import Env, Observation
from maqac_envs.wrappers import ActionRepeat, ActionScale, EpisodeStatistics, TimeLimit

# Any other wrapper might show each agent something else.
_PLAIN = (Task, TimeLimit, ActionRepeat, ActionScale, EpisodeStatistics)


def without_copies(env: Env, obs: Observation) -> Observation:
    """`obs` [...] with the first agent's state or picture alone, if all are sure to be the same."""

    def first(x: jax.Array) -> jax.Array:
        return jax.lax.slice_in_dim(x, 0, 1, axis=obs.active.ndim - 1)

    outer = next(layer for layer in layers(env) if type(layer) not in _PLAIN)
    if type(outer) is Split and outer.agent_obsk == "full":
        return obs.replace(agent_state=first(obs.agent_state))
    if type(outer) is Pixels and len(set(outer.cameras)) == 1:
        return obs.replace(agent_state=obs.agent_state | {"rgb": first(obs.agent_state["rgb"])})
    return obs
