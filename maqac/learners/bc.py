"""Behaviour cloning."""

import flax.linen as nn
import flax.struct
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.experience import Data, Experience
from maqac.learners import losses
from maqac.learners.base import Algorithm, Metrics
from maqac.learners.masac import MASAC
from maqac.learners.observations import as_batch, live_dimensions, masked, unbatched
from maqac.learners.team import Team
from maqac.learners.updates import Trainable, adam, loss_and_gradients
from maqac_envs import EnvSpec, Observation
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch

ACTOR_SETTINGS = (
    *("actor_width", "actor_depth", "share_actor", "agent_id"),
    *("encoder_width", "encoder_kind"),
)


class CloneState(flax.struct.PyTreeNode):
    team: Team
    actor: Trainable


class BC(Algorithm, kw_only=True):
    """Fits MASAC's actor to the actions in a trainer's `data`, and never steps the env."""

    actor_lr: float = settings.inherited(MASAC, "actor_lr", default=1e-3)
    actor_width: int = settings.inherited(MASAC, "actor_width", default=128)
    actor_depth: int = settings.inherited(MASAC, "actor_depth", default=2)
    share_actor: bool = settings.inherited(MASAC, "share_actor", default=True)
    agent_id: bool = settings.inherited(MASAC, "agent_id", default=True)
    encoder_width: int = settings.inherited(MASAC, "encoder_width", default=16)
    encoder_kind: str = settings.inherited(MASAC, "encoder_kind", default="convolutions")
    network: str = settings.inherited(MASAC, "network", default="mlp")
    entity_width: int = settings.inherited(MASAC, "entity_width", default=32)
    model: nn.Module | None = flax.struct.field(pytree_node=False, default=None)

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> CloneState:
        settings.validate(self)
        state = self._masac.init(key, spec, obs)
        return CloneState(state.team, Trainable.create(state.actor.params, self._optimizer))

    def act(
        self, key: Array, state: CloneState, obs: Observation, *, explore: bool = False
    ) -> Array:
        policy = state.team.in_float32().policy(state.actor.params, as_batch(obs))
        return unbatched(policy.action(policy.draw(key, explore=explore)), obs)

    def experience(self) -> Experience:
        return Data()

    def update(self, key: Array, state: CloneState, batch: Batch) -> tuple[CloneState, Metrics]:
        (_, metrics), gradients = loss_and_gradients(
            self.actor_loss, state.actor.params, key, state, batch.replace(obs=masked(batch.obs))
        )
        return state.replace(actor=state.actor.step(gradients, self._optimizer)), metrics

    def actor_loss(
        self, params: ArrayTree, key: Array, state: CloneState, batch: Batch
    ) -> tuple[Array, Metrics]:
        """The loss of the actor `params`, and the metrics to log."""
        obs = batch.obs
        logit = state.team.actor(params, obs)["logit"]
        if state.team.spec.discrete:
            loss = error = losses.cross_entropy(logit, batch.action, obs.action_mask, obs.active)
        else:
            mean, sigma = jnp.tanh(logit[0]), logit[1]
            loss, error = losses.cloning_loss(mean, sigma, batch.action, live_dimensions(obs))
        return loss, {"actor_loss": error}

    def optimizer(self, part: str, rate: float | Array) -> optax.GradientTransformation:
        """That of the "actor", which is the only part."""
        return adam(rate)

    @property
    def reads_images(self) -> bool:
        return self._masac.reads_images

    @property
    def reads_entities(self) -> bool:
        return self._masac.reads_entities

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer("actor", self.actor_lr)

    @property
    def _masac(self) -> MASAC:
        """The learner whose actor this is. A setting left alone must not clash with a `model`."""
        defaults = settings.declared(self)
        chosen = {name: getattr(self, name) for name in ACTOR_SETTINGS}
        if isinstance(self.network, str) and self.network == "entities":  # a subclass's may not be
            chosen |= {"network": self.network, "entity_width": self.entity_width}
        if self.model is not None:
            chosen = {name: x for name, x in chosen.items() if x != defaults[name].default}
        return MASAC(model=self.model, **chosen)
