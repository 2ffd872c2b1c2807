"""Returns over a rollout. Shapes: L steps, E envs, V values (1 for the team, or one an agent)."""

import jax
import jax.numpy as jnp
from jax import Array

from maqac.learners.team import Team
from maqac_rollout import Batch


def lambda_returns(team: Team, steps: Batch, value: Array, weight: Array | float) -> Array:
    """G [L, E, V] for one-step transitions [L, E] and `value` [L + 1, E, V]. GAE is G - value.

    G_t = reward_t + discount_t * ((1 - weight) * V_t+1 + weight * G_t+1). Where no transition
    starts, as after a time limit or beyond the rollout, G is V, so a return bootstraps there and
    never reaches into the next episode.
    """

    def earlier(later: Array, inputs: tuple[Batch, Array, Array]) -> tuple[Array, Array]:
        step, own, following = inputs
        target = team.target(step, following + weight * (later - following))
        target = jnp.where(team.counts(step.obs), target, own)
        return target, target

    _, targets = jax.lax.scan(earlier, value[-1], (steps, value[:-1], value[1:]), reverse=True)
    return targets
