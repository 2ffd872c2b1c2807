"""What the built-in learners share: their networks, their memory and their optimisers."""

import abc
import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac import settings
from maqac.learners import model_checks
from maqac.learners.base import Algorithm, Trainable, adam
from maqac.learners.observations import Remembering, as_batch, fields
from maqac.learners.subclassing import hook
from maqac.learners.team import Team
from maqac.networks.models import MAQAC
from maqac.networks.precision import PRECISIONS
from maqac_envs import EnvSpec, Observation, layouts
from maqac_envs.checker import check_entities
from maqac_envs.types import ArrayTree


class ActorLearner(Algorithm, kw_only=True):
    """A learner whose agents act by an "actor" network. Its state has that, and its `team`."""

    actor_lr: float = settings.real(2e-3, settings.NON_NEGATIVE, "the actor's learning rate")
    rate_half_life: float = settings.real(
        0.0,
        settings.NON_NEGATIVE,
        "lower the actor's and the critics' learning rates to a half after this many updates, to a "
        "third after twice as many, and so on; 0 keeps them fixed",
    )
    value_per: str = settings.choice(
        ("auto", "team", "agent"),
        "team learns one value for the whole team, and agent learns one for each agent; auto is "
        "team if the agents share their reward",
    )
    actor_width: int = settings.count(64, "units in each of the actor's hidden layers")
    actor_depth: int = settings.count(2, "how many hidden layers the actor has")
    share_actor: bool = settings.switch(
        True, "let all agents use the same actor weights; without this, each agent has its own"
    )
    agent_id: bool = settings.switch(
        True,
        "add the agent's one-hot id to the networks' inputs, so that agents which share weights "
        "can still act differently",
    )
    network: str = settings.choice(
        ("mlp", "entities"),
        "mlp reads an observation as one flat vector; entities uses the same weights for all "
        "things of one kind, such as every enemy, if the env declares them",
    )
    entity_width: int = settings.count(
        32, "with --network entities: units in the embedding of each entity"
    )
    encoder_width: int = settings.count(
        16,
        "channels of the convolutions that read image observations; 0 reads an image as a flat "
        "vector",
        minimum=0,
    )
    precision: str = settings.choice(
        PRECISIONS,
        "the number format of the matrix products in updates: float32 rounds nothing; bfloat16 and "
        "tensorfloat32 round the inputs, which can be faster on hardware that supports them. "
        "Weights and acting always use float32",
    )
    memory: str = settings.choice(
        ("none", "gru"),
        "gru gives the actor and the critics a recurrent memory of the episode so far; none does "
        "not",
    )
    memory_width: int = settings.count(64, "with --memory gru: units in each GRU")
    burn_in: int = settings.count(
        8,
        "with --memory gru: how many earlier steps are run through the GRU, without a gradient, "
        "before the steps that it learns from",
        minimum=0,
    )
    model: nn.Module | None = flax.struct.field(pytree_node=False, default=None)
    initial_params: ArrayTree = None  # for the model, in place of random ones

    _parts: ClassVar[tuple[str, ...]] = ("actor",)  # of the model's parameters
    _remembering: ClassVar[tuple[str, ...]] = ("actor",)  # the parts that may have a memory

    def optimizer(self, part: str, rate: float | Array) -> optax.GradientTransformation:
        """That of the "actor" or the "critic", for a step at this `rate`."""
        return adam(rate)

    def learning_rate(self, part: str, updates: Array) -> Array:
        """That of the "actor" or the "critic" after so many `updates`."""
        half_life = jnp.where(self.rate_half_life > 0, self.rate_half_life, jnp.inf)
        first: Array = jnp.asarray(getattr(self, f"{part}_lr"))
        return (first / (1 + updates / half_life)).astype(jnp.float32)

    @abc.abstractmethod
    def make_model(self, spec: EnvSpec, obs: Observation) -> nn.Module:
        """The model that the settings describe, for a learner that was given no `model`."""

    def initial_memory(self, state: Any) -> Array | None:
        if self.memory == "none":
            return None
        return jnp.zeros((state.team.spec.num_agents, self.memory_width), jnp.float32)

    def step(
        self, key: Array, state: Any, memory: ArrayTree, obs: Observation, *, explore: bool = False
    ) -> tuple[ArrayTree, Array, ArrayTree]:
        memory, obs = self._remembered(state, memory, obs, explore=explore)
        return memory, self.act(key, state, obs, explore=explore), None

    @property
    def reads_images(self) -> bool:
        return self._encoder_channels > 0

    @property
    def reads_entities(self) -> bool:
        if self.model is not None:
            return isinstance(self.model, MAQAC) and bool(self.model.entities)
        return isinstance(self.network, str) and self.network == "entities"

    def _remembered(
        self, state: Any, memory: Array | None, obs: Observation, *, explore: bool
    ) -> tuple[Array | None, Observation]:
        """The memory after `obs`, and `obs` with it."""
        if memory is None:
            return None, obs
        seen = as_batch(Remembering(**fields(obs), memory=memory))
        after = state.team.in_float32().remember(self._playing(state, explore=explore), seen)
        memory = after.reshape(memory.shape)
        return memory, Remembering(**fields(obs), memory=memory)

    def _playing(self, state: Any, *, explore: bool) -> ArrayTree:
        """The weights of the actor that acts."""
        average = getattr(state, "average", None)
        return state.actor.params if explore or average is None else average

    def _averaged(self, state: Any, window: int) -> ArrayTree:
        """The state's `average` of the actor, if it keeps one, after one more update."""
        if state.average is None:
            return None
        # Early on the window is a tenth of all updates, so that it keeps up with learning.
        share = 1 / jnp.clip(state.updates / 10, 1, max(window, 1))
        return optax.incremental_update(state.actor.params, state.average, share)

    def _stepped(self, part: str, state: Any, gradients: ArrayTree) -> Trainable:
        """The `part` of `state` after one step of its optimiser."""
        trainable: Trainable = getattr(state, part)
        return trainable.step(gradients, self._optimizer_at(part, state.updates))

    def _optimizer_at(self, part: str, updates: Array) -> optax.GradientTransformation:
        rate = hook(self, "learning_rate")(part, updates)
        return hook(self, "optimizer")(part, rate)

    def _trainable(self, part: str, params: ArrayTree) -> Trainable:
        return Trainable.create(params, self._optimizer_at(part, jnp.int32(0)))

    def _team(self, spec: EnvSpec, obs: Observation, given: Observation) -> Team:
        """With the user's model, or else the one that the settings describe.

        `obs` is the observation that `init` was `given`, as the critic sees it.
        """
        if self.model is not None:
            model_checks.require_usable(self, self.model, spec)
        model = self.make_model(spec, obs) if self.model is None else self.model
        width = 0 if self.memory == "none" else self.memory_width
        example = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), given)
        return Team(model, spec, self._has_one_value(spec), width, example)

    def _first_params(self, key: Array, team: Team, obs: Observation) -> tuple[Any, Any]:
        """The actor's and the critic's."""
        options = {"parts": self._parts, "remembering": self._remembering}
        return model_checks.first_params(
            key,
            team,
            as_batch(obs),
            self.initial_params,
            is_users=self.model is not None,
            **options,
        )

    def _has_one_value(self, spec: EnvSpec) -> bool:
        return {"auto": spec.shared_reward, "team": True, "agent": False}[self.value_per]

    def _model_options(self, spec: EnvSpec, obs: Observation) -> dict[str, Any]:
        """The arguments that all MAQAC models take."""
        options = {
            "agent_obs_shape": layouts.features(obs.agent_state),
            "global_obs_shape": layouts.features(obs.global_state),
            "action_shape": spec.action_size,
            "actor_head_hidden_size": self.actor_width,
            "actor_head_layer_num": self.actor_depth - 1,
            "share_actor": self.share_actor,
            "agent_id": self.agent_id,
            "encoder_width": self._encoder_channels,
            "precision": self.precision,
        }
        return options | (self._entity_options(spec, obs) if self.reads_entities else {})

    def _entity_options(self, spec: EnvSpec, obs: Observation) -> dict[str, Any]:
        if not spec.entities:
            raise ValueError(
                "network=entities needs an env that lists its entities in spec.entities, as "
                "standard SMAX and mpe-simple-spread do; declare them there, or use network=mlp"
            )
        is_local = obs.global_state is obs.agent_state  # as an independent learner's critics see it
        check_entities(dataclasses.replace(spec, global_entities=()) if is_local else spec, obs)
        return {
            "entities": spec.entities,
            "global_entities": spec.entities if is_local else spec.global_entities,
            "entity_width": self.entity_width,
        }

    @property
    def _encoder_channels(self) -> int:
        """The setting, unless the user's model or weights say otherwise."""
        if self.model is not None:
            return self.model.encoder_width if isinstance(self.model, MAQAC) else 0
        names = [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(self.initial_params)]
        if names and not any("encoder" in name for name in names):  # trained on flattened images
            return 0
        return self.encoder_width
