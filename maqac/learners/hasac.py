"""Heterogeneous-agent soft actor-critic."""

import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.learners import losses, solo, turns
from maqac.learners.actor_critic import ActorCritic, LearnerState, Metrics
from maqac.learners.base import Trainable
from maqac.learners.masac import SoftActorCritic, alpha, expected_q
from maqac.networks.models import MAQAC
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.types import ArrayTree

# If a subclass changes one of these, an agent's step can no longer be worked out alone.
_ASSUMED = ("actor_loss", "_actor_loss", "_soft_value", "optimizer", "_optimizer_at", "_stepped")


class HASAC(SoftActorCritic, kw_only=True):
    """MASAC in which the agents have an actor each and update one at a time.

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

    def actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        team = state.team
        if not (team.spec.discrete and team.one_value):
            return super().actor_loss(params, key, state, obs)
        # Which twin is lower depends on every agent's critic, so it is judged before the turns.
        before, _ = expected_q(team, state.actor.params, state.critic.params, key, obs)
        q, log_prob = expected_q(team, params, state.critic.params, key, obs)
        lower = turns.lower_twin(before, q)
        value = losses.soft_value(lower, team.mix(log_prob, obs), alpha(state))
        entropy = -losses.masked_mean(log_prob, obs.active)
        return -losses.masked_mean(value, team.counts(obs)), {"entropy": entropy}

    def _improved_actor(
        self, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Trainable, Metrics]:
        order_key, noise_key = jax.random.split(keys.philox(key))
        team, model = state.team, state.team.model
        order = jax.random.permutation(order_key, team.spec.num_agents)
        if all(getattr(type(self), name) is getattr(HASAC, name) for name in _ASSUMED):
            is_ours = isinstance(model, MAQAC) and type(model).__module__.startswith("maqac.")
            if is_ours and team.spec.discrete and model.critic_action == "own":
                return super()._improved_actor(key, state, obs)  # no turn bears on another
            if solo.is_divisible(team):
                optimizer = self._optimizer_at("actor", state.updates)
                return turns.take_turns(noise_key, state, obs, order, alpha(state), optimizer)
        return self._whole_turns(noise_key, state, obs, order)

    def _whole_turns(
        self, key: Array, state: LearnerState, obs: Observation, order: Array
    ) -> tuple[Trainable, Metrics]:
        """For any model, loss and optimiser: each turn keeps one agent's part of a team's step."""
        gradient = jax.value_and_grad(self._actor_loss, has_aux=True)
        each = (state.team.spec.num_agents,)

        def turn(actor: Trainable, agent: Array) -> tuple[Trainable, Metrics]:
            (value, metrics), gradients = gradient(actor.params, key, state, obs)
            # Adam works entry by entry, so one agent's slice of a step is that agent's own step.
            stepped = self._stepped("actor", state, gradients)
            actor = jax.tree.map(
                lambda old, new: old.at[agent].set(new[agent]) if old.shape[:1] == each else new,
                actor,
                stepped,
            )
            return actor, {"actor_loss": value, **metrics}

        actor, metrics = jax.lax.scan(turn, state.actor, order)
        return actor, jax.tree.map(jnp.mean, metrics)
