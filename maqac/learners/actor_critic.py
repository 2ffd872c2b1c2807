"""What the off-policy learners share: their state and the order of an update."""

import abc
import warnings
from typing import ClassVar

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.experience import Experience, Sequences, Transitions
from maqac.learners import losses, model_checks
from maqac.learners.base import Metrics as Metrics
from maqac.learners.base import Trainable
from maqac.learners.observations import as_batch, masked, transitions
from maqac.learners.subclassing import hook
from maqac.learners.team import Team
from maqac.learners.team_learner import TeamLearner
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC
from maqac_envs import EnvSpec, Observation, keys
from maqac_envs.branching import replace_if
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch, SequenceBatch


class LearnerState(flax.struct.PyTreeNode):
    team: Team = flax.struct.field(pytree_node=False)
    actor: Trainable
    critic: Trainable
    targets: dict[str, ArrayTree]  # slow copies of the "critic", and of the "actor" if needed
    updates: Array  # int32 []
    actor_metrics: Metrics  # from the actor's latest step
    log_alpha: Trainable | None = None  # the temperature of a learner that has one
    average: ArrayTree = None  # of the actor's recent weights, if it is kept

    @property
    def params(self) -> dict[str, ArrayTree]:
        """The weights that play, as `model.apply` and `initial_params` take them."""
        actor = self.actor.params if self.average is None else self.average
        return {"params": {"actor": actor, "critic": self.critic.params}}


class ActorCritic(TeamLearner, kw_only=True):
    """Decentralised actors and centralised critics.

    An update steps the critics, then on every `actor_delay`-th call the actor against the new
    critics, and then moves the targets. A subclass says how to act and what a state is worth.
    """

    tau: float = settings.real(
        0.05,
        settings.FRACTION,
        "the fraction of the way that each update moves the target networks towards the trained "
        "ones",
    )
    actor_average: int = settings.count(
        0,
        "evaluate with a moving average of the actor's weights over about this many updates, such "
        "as 2000, which gives steadier returns. The saved policy uses it too, and training does "
        "not; 0 uses the latest weights",
        minimum=0,
    )
    actor_delay: int = settings.count(2, "update the actor once for every N updates of the critics")
    twin_critic: bool = settings.switch(
        True, "train two critics, and use the lower of their two estimates"
    )
    critic_action: str = settings.choice(
        ("joint", "own"),
        "joint shows a critic the actions of all agents, and own only that of the agent whose "
        "value it estimates",
    )
    critic_bins: int = settings.count(
        0,
        "for continuous actions: let each critic give probabilities for this many values, such as "
        "101, and train it by cross-entropy; 0 trains one number by its squared error",
        minimum=0,
    )
    value_limit: int = settings.count(
        200,
        "with --critic-bins: the critics' values lie between minus this and this. Unless you give "
        "it, training uses 2 / (1 - gamma), which suits normalised rewards",
    )
    critic_warmup: int = settings.count(
        0,
        "train only the critics for this many updates at the start, which protects an actor from "
        "--init",
        minimum=0,
    )
    sequence_length: int = settings.count(
        16, "with --memory gru: the length, in steps, of the sequences that an update learns from"
    )

    _action_space: ClassVar[str]  # of the ContinuousMAQAC that the learner trains

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        settings.validate(self)
        if not self._serves(spec):
            raise ValueError(
                f"{type(self).__name__} needs continuous actions, and this env's are discrete; "
                "use masac, qmix or mappo"
            )
        given, obs = obs, hook(self, "critic_view")(obs)
        team = self._team(spec, obs, given)
        actor, critic = self._first_params(key, team, obs)
        model_checks.require_actor(self, team, self._action_space, actor, as_batch(obs))
        model_checks.require_q(team, critic, as_batch(obs))
        return LearnerState(
            team=team,
            actor=self._trainable("actor", actor),
            critic=self._trainable("critic", critic),
            targets={"critic": jax.tree.map(jnp.copy, critic)},  # a buffer is donated only once
            updates=jnp.int32(0),
            actor_metrics={"actor_loss": jnp.float32(0)},
            average=jax.tree.map(jnp.copy, actor) if self.actor_average else None,
        )

    def act(
        self, key: Array, state: LearnerState, obs: Observation, *, explore: bool = False
    ) -> Array:
        actor = state.actor.replace(params=self._playing(state, explore=explore))
        state = state.replace(team=state.team.in_float32(), actor=actor)
        action = self._act(key, state, as_batch(obs), explore=explore)
        return action.reshape(*obs.active.shape, *action.shape[2:])

    def experience(self) -> Experience:
        if self.memory == "none":
            return Transitions()
        return Sequences(self.sequence_length, self.burn_in)

    def update(
        self, key: Array, state: LearnerState, batch: Batch | SequenceBatch
    ) -> tuple[LearnerState, Metrics]:
        critic_key, actor_key = keys.split(key)
        view = hook(self, "critic_view")
        if isinstance(batch, SequenceBatch):
            timestep = batch.rows.timestep
            rows = batch.rows.replace(timestep=timestep.replace(obs=view(timestep.obs)))
            steps = transitions(batch.replace(rows=rows), self.gamma)
        else:
            obs, next_obs = masked(view(batch.obs)), masked(view(batch.next_obs))
            steps = batch.replace(obs=obs, next_obs=next_obs)
        stepped, metrics = self._critic_step(critic_key, state, steps)

        def actors_part(state: LearnerState) -> dict[str, ArrayTree]:
            kept = {name: state.actor_metrics[name] for name in stepped.actor_metrics}
            return {"actor": state.actor, "log_alpha": state.log_alpha, "actor_metrics": kept}

        def with_actor_step() -> dict[str, ArrayTree]:
            return actors_part(self._actor_step(actor_key, stepped, steps.obs))

        if self.actor_delay == 1 and not self.critic_warmup:
            state = stepped.replace(**with_actor_step())
        else:
            due = (stepped.updates % self.actor_delay == 0) & (stepped.updates > self.critic_warmup)
            state = stepped.replace(**replace_if(due, with_actor_step, actors_part(stepped)))
        # A subclass's metrics have no place in the state, so every update measures them. Of this
        # call, jit keeps only what they need.
        metrics |= self._actor_loss(stepped.actor.params, actor_key, stepped, steps.obs)[1]
        online = {name: getattr(state, name).params for name in state.targets}
        targets = optax.incremental_update(online, state.targets, self.tau)
        average = self._averaged(state, self.actor_average)
        return state.replace(targets=targets, average=average), metrics | state.actor_metrics

    def actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        """The loss of the actor `params` on `obs` [B, ...], and further metrics to log."""
        raise NotImplementedError

    def critic_loss(
        self, params: ArrayTree, state: LearnerState, batch: Batch, target: Array
    ) -> tuple[Array, Metrics]:
        """The loss of the critics' `params` for the `target` [B, V], and further metrics to log."""
        team, obs = state.team, batch.obs
        q, counts = team.q(params, obs, batch.action), team.counts(obs)
        metrics = {"q_value": losses.masked_mean(q[0], counts)}
        if (values := team.bin_values) is None:
            return losses.critic_loss(q, target, counts), metrics
        beyond = jnp.float32(jnp.abs(target) > values[-1])
        metrics["clipped_targets"] = losses.masked_mean(beyond, counts)
        logit = team.q_logit(params, obs, batch.action)
        if logit.shape[2] > 1:  # if the team's value is the mean of these, each of them learns it
            target, counts = jnp.broadcast_to(target, obs.active.shape), obs.active
        return losses.histogram_loss(logit, values, target, counts), metrics

    def critic_view(self, obs: Observation) -> Observation:
        """`obs` with the `global_state` that the critics are to see."""
        return obs

    def next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        """V [B, V] under the target networks, on which the critics' target is built."""
        raise NotImplementedError

    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        options = self._model_options(spec, obs)
        options |= {"twin_critic": self.twin_critic, "critic_action": self.critic_action}
        if self.critic_bins and spec.discrete:
            raise ValueError("critic_bins needs continuous actions, and this env's are discrete")
        if self.critic_bins:
            options |= {"critic_bins": self.critic_bins, "value_limit": self.value_limit}
        if spec.discrete:
            return DiscreteMAQAC(**options)
        is_one = self._has_one_value(spec) and self.critic_action == "joint"
        value_per = "team" if is_one else "agent"
        return ContinuousMAQAC(**options, action_space=self._action_space, value_per=value_per)

    @abc.abstractmethod
    def _act(self, key: Array, state: LearnerState, obs: Observation, *, explore: bool) -> Array:
        """Actions for `obs` [B, ...]."""

    # An update calls these two, so that a subclass which overrides either name is heard.
    def _next_value(self, key: Array, state: LearnerState, obs: Observation) -> Array:
        return self.next_value(key, state, obs)

    def _actor_loss(
        self, params: ArrayTree, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Array, Metrics]:
        return self.actor_loss(params, key, state, obs)

    def _critic_step(
        self, key: Array, state: LearnerState, batch: Batch
    ) -> tuple[LearnerState, Metrics]:
        target = state.team.target(batch, self._next_value(key, state, batch.next_obs))
        (value, metrics), gradients = jax.value_and_grad(self.critic_loss, has_aux=True)(
            state.critic.params, state, batch, target
        )
        critic = self._stepped("critic", state, gradients)
        state = state.replace(critic=critic, updates=state.updates + 1)
        return state, {"critic_loss": value, **metrics}

    def _actor_step(self, key: Array, state: LearnerState, obs: Observation) -> LearnerState:
        actor, metrics = self._improved_actor(key, state, obs)
        return state.replace(actor=actor, actor_metrics=state.actor_metrics | metrics)

    def _improved_actor(
        self, key: Array, state: LearnerState, obs: Observation
    ) -> tuple[Trainable, Metrics]:
        (value, metrics), gradients = jax.value_and_grad(self._actor_loss, has_aux=True)(
            state.actor.params, key, state, obs
        )
        return self._stepped("actor", state, gradients), {"actor_loss": value, **metrics}

    @classmethod
    def _serves(cls, spec: EnvSpec) -> bool:
        return not spec.discrete


def warn_of_unfit_bins(learner: object) -> None:
    """For a learner of rewards that are not normalised, if nobody has set its `value_limit`."""
    has_bins = isinstance(learner, ActorCritic) and learner.critic_bins and learner.model is None
    if has_bins and getattr(learner, "value_limit", None) == ActorCritic.value_limit:
        warnings.warn(
            f"rewards are not normalised, and the critic's bins end at {ActorCritic.value_limit}; "
            "set value_limit to the largest value that you expect, or critic_bins to 0",
            stacklevel=3,
        )
