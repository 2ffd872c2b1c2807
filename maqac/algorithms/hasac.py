"""Heterogeneous-agent soft actor-critic."""

import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.algorithms.actor_critic import ActorCritic, LearnerState, Metrics
from maqac.algorithms.base import Trainable
from maqac.algorithms.masac import SoftActorCritic
from maqac_envs import EnvSpec, Observation, keys


class HASAC(SoftActorCritic, kw_only=True):
    """Continuous MASAC in which the agents have an actor each and update one at a time.

    The order is drawn anew for each update. An agent improves against the new policies of those
    before it and the old policies of those after it.
    """

    share_actor: bool = settings.inherited(ActorCritic, "share_actor", default=False)

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        state = super().init(key, spec, obs)
        leading = {x.shape[:1] for x in jax.tree.leaves(state.actor.params)}
        if leading != {(spec.num_agents,)}:
            raise ValueError(
                "HASAC needs an actor for each agent: share_actor=False, or a model whose actor "
                "parameters all have a leading agent axis"
            )
        return state

    def _improved_actor(
        self, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Trainable, Metrics]:
        order_key, noise_key = jax.random.split(keys.philox(key))
        gradient = jax.value_and_grad(self._actor_loss, has_aux=True)
        each = (state.team.spec.num_agents,)

        def turn(actor: Trainable, agent: Array) -> tuple[Trainable, Metrics]:
            (value, metrics), gradients = gradient(actor.params, noise_key, state, obs)
            # Adam works entry by entry, so one agent's slice of a step is that agent's own step.
            stepped = self._stepped("actor", state, gradients)
            actor = jax.tree.map(
                lambda old, new: old.at[agent].set(new[agent]) if old.shape[:1] == each else new,
                actor,
                stepped,
            )
            return actor, {"actor_loss": value, **metrics}

        order = jax.random.permutation(order_key, state.team.spec.num_agents)
        actor, metrics = jax.lax.scan(turn, state.actor, order)
        return actor, jax.tree.map(jnp.mean, metrics)
