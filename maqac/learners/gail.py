"""Generative adversarial imitation learning. Shapes: B batch, A agents."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from maqac import settings
from maqac.experience import Experience, Sizes, WithData
from maqac.learners import building, losses
from maqac.learners.base import Metrics
from maqac.learners.masac import MASAC
from maqac.learners.observations import as_batch, local, masked, merged
from maqac.learners.team import Team
from maqac.learners.updates import LearnerState, Trainable, descend, optimizer_of
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC
from maqac.networks.model_base import MAX_WIDTH
from maqac_envs import EnvSpec, Observation, keys, random_action
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch, Replay, SequenceBatch

_ENDINGS_DECAY = 0.999  # the weight that the rates of termination keep from one update to the next


class GAILState(LearnerState, kw_only=True):
    discriminator: Trainable
    endings: Array  # [2]: the recent rates at which the policy's agents and the data's terminate


class GAIL(MASAC, kw_only=True):
    """MASAC that is rewarded for steps which a discriminator takes for the data's.

    The discriminator judges each agent's own observation and action. A step from the replay gets
    its reward when it is drawn, so the critics always learn from the latest discriminator.
    """

    gamma: float = settings.inherited(MASAC, "gamma", default=0.97)
    actor_lr: float = settings.inherited(MASAC, "actor_lr", default=1e-3)
    critic_lr: float = settings.inherited(MASAC, "critic_lr", default=1e-3)
    # The latest actor swings with the discriminator.
    actor_average: int = settings.inherited(MASAC, "actor_average", default=500)
    initial_temperature: float = settings.inherited(MASAC, "initial_temperature", default=0.05)
    discriminator_lr: float = settings.real(
        3e-4, settings.NON_NEGATIVE, "the discriminator's learning rate"
    )
    discriminator_width: int = settings.count(
        64, "units in each of the discriminator's two hidden layers", maximum=MAX_WIDTH
    )
    gradient_penalty: float = settings.real(
        0.0,
        settings.NON_NEGATIVE,
        "the weight of a loss that keeps the discriminator smooth between the policy's steps and "
        "the data's, such as 3. It helps if the discriminator's accuracy stays near 1",
    )
    penalty_weight: float = settings.real(
        0.0,
        settings.NON_NEGATIVE,
        "add the env's negative rewards, times this, to the discriminator's reward. In traffic "
        "they are the fines for collisions; 0 ignores the env's rewards",
    )

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> GAILState:
        key, own_key = keys.split(key)
        state = super().init(key, spec, obs)
        judge, seen = self._judge(state.team), as_batch(local(obs))
        data = judge.data(seen, random_action(key, spec, obs)[None])
        params = judge.model.init(own_key, data)["params"]["critic"]
        discriminator = Trainable.create(params, optimizer_of(self, "discriminator"))
        return GAILState(**vars(state), discriminator=discriminator, endings=jnp.zeros(2, "f4"))

    def experience(self) -> Experience:
        return _SingleSteps(super().experience())

    def update(self, key: Array, state: Any, batch: Any) -> tuple[LearnerState, Metrics]:
        drawn, data = batch
        own = merged(drawn.transitions(self.gamma)[0]) if self.memory != "none" else drawn
        own, data = (x.replace(obs=masked(x.obs), next_obs=None) for x in (own, data))
        stepped, metrics = self._discriminator_step(state, own, data)
        # The weights from before that step have judged `own` already, so jit reuses their answer.
        reward = self.reward(state.replace(endings=stepped.endings), own)
        state, of_sac = super().update(key, stepped, _paying(drawn, reward))
        return state, of_sac | metrics

    def logit(self, params: ArrayTree, state: GAILState, batch: Batch) -> Array:
        """[B, A]: the discriminator's log odds that an agent's step is from the data."""
        return self._judge(state.team).q(params, local(batch.obs), batch.action)[0]

    def discriminator_loss(
        self, params: ArrayTree, state: GAILState, own: Batch, data: Batch
    ) -> tuple[Array, Metrics]:
        """The loss of the discriminator `params`, and further metrics to log."""
        loss, accuracy = jnp.float32(0), jnp.float32(0)
        for batch, sign in ((own, -1), (data, 1)):
            margin = sign * self.logit(params, state, batch)
            loss += losses.masked_mean(jax.nn.softplus(-margin), batch.obs.active) / 2
            accuracy += losses.masked_mean(jnp.float32(margin > 0), batch.obs.active) / 2
        steepness = jax.lax.cond(
            self.gradient_penalty > 0,
            lambda: self._steepness(params, state, own, data),
            lambda: jnp.float32(0),
        )
        return loss + self.gradient_penalty * steepness, {"discriminator_accuracy": accuracy}

    def reward(self, state: GAILState, own: Batch) -> Array:
        """[B, A]: what the policy's steps earn in place of the env's reward.

        -log(1 - D) is positive, so it pays for staying alive, which is right only where the data's
        agents do stay alive. Taking off its mean makes the end of an episode worth an average
        future. That is done in so far as they terminate as often as the policy's.
        """
        likeness = jax.nn.softplus(self.logit(state.discriminator.params, state, own))
        share = state.endings[1] / jnp.maximum(state.endings.max(), 1e-30)
        likeness -= share * losses.masked_mean(likeness, own.obs.active)
        return likeness + self.penalty_weight * jnp.minimum(own.reward, 0)

    def _steepness(self, params: ArrayTree, state: GAILState, own: Batch, data: Batch) -> Array:
        """The mean squared gradient of the logit, at points between the two batches' steps."""
        size = min(len(own.action), len(data.action))
        own, data = (jax.tree.map(lambda x: x[:size], batch) for batch in (own, data))
        share, active = jnp.linspace(0, 1, size), own.obs.active & data.obs.active
        leaves, structure = jax.tree.flatten((own.obs.agent_state, own.action))
        others = jax.tree.leaves((data.obs.agent_state, data.action))
        # Images and discrete actions have nothing in between, and stay the policy's.
        between = {
            index: y + (share.reshape(-1, *[1] * (x.ndim - 1)) * (x - y)).astype(x.dtype)
            for index, (x, y) in enumerate(zip(leaves, others, strict=True))
            if jnp.issubdtype(x.dtype, jnp.floating)
        }

        def total(between: dict[int, Array]) -> Array:
            seen, action = jax.tree.unflatten(
                structure, (dict(enumerate(leaves)) | between).values()
            )
            batch = own.replace(obs=own.obs.replace(agent_state=seen), action=action)
            return jnp.where(active, self.logit(params, state, batch), 0).sum()

        squares = sum((x**2).sum() for x in jax.grad(total)(between).values())
        return jnp.asarray(squares / jnp.maximum(active.sum(), 1), jnp.float32)

    def _discriminator_step(
        self, state: GAILState, own: Batch, data: Batch
    ) -> tuple[GAILState, Metrics]:
        state, metrics = descend(
            self, state, "discriminator", self.discriminator_loss, state, own, data
        )
        rates = [
            losses.masked_mean(jnp.float32(x.discount == 0), x.obs.active) for x in (own, data)
        ]
        endings = _ENDINGS_DECAY * state.endings + (1 - _ENDINGS_DECAY) * jnp.stack(rates)
        return state.replace(endings=endings), metrics

    def _judge(self, team: Team) -> Team:
        """The discriminator has the shape of an independent learner's Q function."""
        assert team.example is not None
        options = building.model_options(self, team.spec, local(team.example))
        options["critic_head_hidden_size"] = self.discriminator_width
        if team.spec.discrete:
            return Team(DiscreteMAQAC(**options), team.spec, one_value=False)
        model = ContinuousMAQAC(**options, action_space="regression")
        return Team(model, team.spec, one_value=False)


@dataclasses.dataclass(frozen=True)
class _SingleSteps(WithData):
    """An n-step transition has lost the steps after its first, which the reward would need."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "unused", (*self.unused, "n_step"))

    def draw(
        self, key: Array, replay: Replay, data: Replay | None, sizes: Sizes, gamma: Array | float
    ) -> ArrayTree:
        return super().draw(key, replay, data, dataclasses.replace(sizes, n_step=1), gamma)


def _paying(drawn: Batch | SequenceBatch, reward: Array) -> Batch | SequenceBatch:
    """`drawn` with a `reward` [B, A] for each of its transitions, in place of the env's."""
    if isinstance(drawn, Batch):
        return drawn.replace(reward=reward)
    timestep = drawn.rows.timestep
    paid = timestep.reward.at[:, drawn.burn_in + 1 :]  # a reward is in the row after its step
    timestep = timestep.replace(reward=paid.set(reward.reshape(paid.get().shape)))
    return drawn.replace(rows=drawn.rows.replace(timestep=timestep))
