"""The model of VDN and QMIX. Shapes: A agents, D actions, K units of the mixer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from maqac.networks.inputs import Inputs
from maqac.networks.models import MAQAC
from maqac_envs.validation import require_integer


class ActionValues(MAQAC):
    """Each agent's value of its own actions, and a monotone mixer of the chosen ones.

    The actor gives the values as `{"logit", "action_mask"}`, [..., A, D]. The critic is the mixer:
    from `data["utility"]` [..., A] and the global state it gives `{"q_value"}`, [..., 1], which
    never falls when a utility rises. With a `mixer_width` of 0 there is no critic.
    """

    _: dataclasses.KW_ONLY
    mixer_width: int = 0

    def __post_init__(self) -> None:
        require_integer("mixer_width", self.mixer_width, minimum=0)
        super().__post_init__()

    def _actor(self, inputs: Inputs) -> dict[str, Any]:
        return self._logits(inputs)

    def _critic(self, inputs: Inputs) -> dict[str, Any]:
        if not (width := self.mixer_width):
            return {}
        leading = self._agent_state(inputs).shape[:-1]
        agents, utility = leading[-1], inputs.entries.get("utility", jnp.zeros(leading))
        sizes = [agents * width, width, width, 1]
        critics = self._critics(sum(sizes), twin=False)
        state = self._seen_by(critics, inputs, "global_state")
        features, layout = self._team_views(critics, inputs, state, leading[:-1])
        weights = critics(jnp.concatenate(features, -1), layout)[0, ..., 0, :]
        first, bias, second, value = jax.lax.split(weights, sizes, weights.ndim - 1)
        first = jnp.abs(first).reshape(*leading, width)
        hidden = jax.nn.elu((utility[..., None] * first).sum(axis=-2) + bias)
        return {"q_value": value + (hidden * jnp.abs(second)).sum(axis=-1, keepdims=True)}

    @property
    def _values_agents(self) -> bool:
        return False

    def _blank_action(self, leading: tuple[int, ...]) -> Array:
        return jnp.zeros(leading, jnp.int32)
