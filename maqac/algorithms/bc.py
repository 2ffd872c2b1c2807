"""Behaviour cloning."""

from typing import ClassVar

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.algorithms import losses
from maqac.algorithms.actor_critic import Metrics
from maqac.algorithms.base import Algorithm, Trainable
from maqac.algorithms.masac import MASAC
from maqac.algorithms.team import Team, live_dimensions, masked
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch

ACTOR_SETTINGS = ("actor_width", "actor_depth", "share_actor", "agent_id", "encoder_width")


class CloneState(flax.struct.PyTreeNode):
    team: Team = flax.struct.field(pytree_node=False)
    actor: Trainable


class BC(Algorithm, kw_only=True):
    """Fits MASAC's actor to the actions in a trainer's `data`, and never steps the env."""

    actor_lr: float = settings.inherited(MASAC, "actor_lr", default=1e-3)
    actor_width: int = settings.inherited(MASAC, "actor_width", default=128)
    actor_depth: int = settings.inherited(MASAC, "actor_depth", default=2)
    share_actor: bool = settings.inherited(MASAC, "share_actor", default=True)
    agent_id: bool = settings.inherited(MASAC, "agent_id", default=True)
    encoder_width: int = settings.inherited(MASAC, "encoder_width", default=16)
    model: nn.Module | None = flax.struct.field(pytree_node=False, default=None)

    _offline: ClassVar[bool] = True

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> CloneState:
        settings.validate(self)
        state = self._masac.init(key, spec, obs)
        return CloneState(state.team, state.actor)

    def act(
        self, key: Array, state: CloneState, obs: Observation, *, explore: bool = False
    ) -> Array:
        return self._masac.act(key, state, obs, explore=explore)  # type: ignore[arg-type]

    def update(self, key: Array, state: CloneState, batch: Batch) -> tuple[CloneState, Metrics]:
        team, obs = state.team, masked(batch.obs)

        def loss(params: ArrayTree) -> tuple[Array, Array]:
            logit = team.actor(params, obs)["logit"]
            if team.spec.discrete:
                error = losses.cross_entropy(logit, batch.action, obs.action_mask, obs.active)
                return error, error
            mu, sigma = logit
            return losses.cloning_loss(jnp.tanh(mu), sigma, batch.action, live_dimensions(obs))

        gradients, error = jax.grad(loss, has_aux=True)(state.actor.params)
        actor = state.actor.descend(gradients, self.actor_lr)
        return state.replace(actor=actor), {"actor_loss": error}

    @property
    def _masac(self) -> MASAC:
        """The learner whose actor this is. A setting left alone must not clash with a `model`."""
        defaults = settings.declared(self)
        chosen = {name: getattr(self, name) for name in ACTOR_SETTINGS}
        if self.model is not None:
            chosen = {name: x for name, x in chosen.items() if x != defaults[name].default}
        return MASAC(model=self.model, **chosen)

    @property
    def _encoder_width(self) -> int:
        return self._masac._encoder_width
