"""The steps that updates are made of, and the state of an off-policy learner."""

from collections.abc import Callable
from typing import Any, TypeVar

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

from maqac.learners.base import Metrics
from maqac.learners.soap import scale_by_soap
from maqac.learners.team import Team
from maqac_envs.branching import replace_if
from maqac_envs.types import ArrayTree
from maqac_rollout import Batch

State = TypeVar("State", bound=Any)


def adam(
    rate: float | Array, decay: float | Array | None = None, precondition_every: int = 0
) -> optax.GradientTransformation:
    """`optax.adam(rate)`, or `adamw` with a `decay`. Its state holds neither, so both may change.

    With `precondition_every`, it works along the axes that `scale_by_soap` finds.
    """
    moments = scale_by_soap(precondition_every) if precondition_every else optax.scale_by_adam()

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        direction, state = moments.update(gradients, state)
        if decay is not None:
            direction = optax.tree.add_scale(direction, decay, params)
        return optax.tree.scale(-rate, direction), state

    return optax.GradientTransformation(moments.init, update)


class Trainable(flax.struct.PyTreeNode):
    """Parameters with their optimiser's state.

    The optimiser itself comes with each step, so its rate can be traced and swept.
    """

    params: ArrayTree
    optimizer: optax.OptState

    @classmethod
    def create(cls, params: ArrayTree, optimizer: optax.GradientTransformation) -> "Trainable":
        return cls(params, optimizer.init(params))

    def step(self, gradients: ArrayTree, optimizer: optax.GradientTransformation) -> "Trainable":
        """One step of an `optimizer` like the one that `create` was given."""
        updates, state = optimizer.update(gradients, self.optimizer, self.params)
        return Trainable(optax.apply_updates(self.params, updates), state)


class LearnerState(flax.struct.PyTreeNode):
    """That of a learner with target networks."""

    team: Team
    actor: Trainable
    critic: Any  # a `Trainable`; None for VDN, whose "actor" gives the values
    targets: dict[str, ArrayTree]  # slow copies of the "critic", the "actor", or both
    updates: Array  # int32 []
    actor_metrics: Metrics  # from the actor's latest step
    log_alpha: Any = None  # a `Trainable`: the temperature of a learner that has one
    average: ArrayTree = None  # of the actor's recent weights, if it is kept
    replayed: Array | None = None  # only within MADDPG's `actor_loss`: the batch's actions

    @property
    def online(self) -> dict[str, ArrayTree]:
        """The weights that are trained."""
        critic = {} if self.critic is None else {"critic": self.critic.params}
        return {"actor": self.actor.params, **critic}

    @property
    def params(self) -> dict[str, ArrayTree]:
        """The weights that play, as `model.apply` and `initial_params` take them."""
        return {"params": self.online | {"actor": playing(self, explore=False)}}


def first_state(
    learner: Any, team: Team, params: dict[str, ArrayTree], targets: tuple[str, ...]
) -> LearnerState:
    """With slow copies of those `params` that `targets` names."""
    parts = {part: Trainable.create(x, optimizer_of(learner, part)) for part, x in params.items()}
    average = params["actor"] if learner.actor_average else None
    # Copies, since a buffer can be donated only once.
    slow, average = jax.tree.map(jnp.copy, ({part: params[part] for part in targets}, average))
    return LearnerState(
        team, parts["actor"], parts.get("critic"), slow, jnp.int32(0), {}, average=average
    )


def optimizer_of(learner: Any, part: str, updates: Array | int = 0) -> optax.GradientTransformation:
    """The learner's optimiser for that `part`, at its rate after so many `updates`."""
    return learner.optimizer(part, learner.learning_rate(part, jnp.asarray(updates, jnp.int32)))


def within_horizon(learner: Any, state: State, batch: Batch) -> tuple[State, Batch]:
    """`batch` with the discounts of this update, and `state` with bins that reach its values."""
    gamma = learner.gamma
    if learner.horizon_updates:
        haste = learner.first_horizon ** jnp.minimum(state.updates / learner.horizon_updates - 1, 0)
        gamma, batch = gamma**haste, batch.replace(discount=batch.discount**haste)
    return state.replace(team=state.team.fitted(batch, gamma, state.updates)), batch


def loss_and_gradients(loss: Callable[..., Any], params: ArrayTree, *arguments: Any) -> Any:
    """The pair that `loss(params, *arguments)` returns, and the gradients for `params`."""

    def checked(params: ArrayTree) -> Any:
        if not isinstance(pair := loss(params, *arguments), tuple | list) or len(pair) != 2:
            raise ValueError("a loss must return a pair: the loss, and a dict of scalars to log")
        return pair

    return jax.value_and_grad(checked, has_aux=True)(params)


def descend(
    learner: Any, state: State, part: str, loss: Callable[..., Any], *arguments: Any
) -> tuple[State, Metrics]:
    """`state` after one step of its `part` down `loss(params, *arguments)`, and the metrics."""
    trainable: Trainable = getattr(state, part)
    (value, metrics), gradients = loss_and_gradients(loss, trainable.params, *arguments)
    stepped = trainable.step(gradients, optimizer_of(learner, part, state.updates))
    return state.replace(**{part: stepped}), {f"{part}_loss": value, **metrics}


def improve_actor_if_due(
    learner: Any, key: Array, state: State, batch: Any
) -> tuple[State, Metrics]:
    """`learner.improve_actor` once in `actor_delay` updates, and none during `critic_warmup`."""

    def improved() -> dict[str, ArrayTree]:
        after, metrics = learner.improve_actor(key, state, batch)
        kept = {name: metrics[name] for name in state.actor_metrics}
        return {"actor": after.actor, "log_alpha": after.log_alpha, "actor_metrics": kept}

    if learner.actor_delay == 1 and not learner.critic_warmup:
        changes = improved()
    else:
        due = (state.updates % learner.actor_delay == 0) & (state.updates > learner.critic_warmup)
        names = "actor", "log_alpha", "actor_metrics"
        changes = replace_if(due, improved, {name: getattr(state, name) for name in names})
    # A subclass's metrics have no place in the state, so every update measures them. Of this
    # call, jit keeps only what they need.
    metrics = learner.actor_loss_on_batch(state.actor.params, key, state, batch)[1]
    return state.replace(**changes), metrics | changes["actor_metrics"]


def follow(state: State, tau: float | Array, window: int) -> State:
    """Move the targets by `tau`, and the actor's average over about `window` updates."""
    online = {part: state.online[part] for part in state.targets}
    state = state.replace(targets=optax.incremental_update(online, state.targets, tau))
    if state.average is None:
        return state
    # Early on the window is a tenth of all updates, so that it keeps up with learning.
    share = 1 / jnp.clip(state.updates / 10, 1, max(window, 1))
    state = state.replace(
        average=optax.incremental_update(state.actor.params, state.average, share)
    )
    return state


def playing(state: Any, *, explore: bool) -> ArrayTree:
    """The weights of the actor that acts: the latest in training, and else their average."""
    average = getattr(state, "average", None)
    return state.actor.params if explore or average is None else average


def falling_epsilon(updates: Array, final: float | Array, span: float | Array) -> Array:
    """From 1 down to `final`, linearly over `span` updates."""
    left = jnp.maximum(span - updates, 0) / jnp.maximum(span, 1)
    return (final + (1 - final) * left).astype(jnp.float32)
