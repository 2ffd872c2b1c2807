"""Score a policy over a fixed number of whole episodes."""

import jax
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Env, EpisodeStatistics, TimeStep
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout.acting import Player
from maqac_rollout.types import PolicyFn


class Evaluation(PyTreeNode):
    """One entry per episode."""

    returns: Array  # float32 [N]: undiscounted, a mean over agents
    lengths: Array  # int32 [N]
    metrics: dict[str, Array]  # [N]: the env's metrics at the last step


def evaluate(key: Array, env: Env, policy: PolicyFn, *, episodes: int = 10) -> Evaluation:
    """Play `episodes` episodes side by side, each to its end.

    Every env plays exactly one, since taking the first N to finish would favour short episodes.
    """
    require_integer("episodes", episodes)
    max_steps = env.spec.max_steps
    if max_steps is None:
        raise ValueError("evaluation needs episodes that end: wrap the env in TimeLimit")
    counted = EpisodeStatistics(env)
    Carry = tuple[Array, ArrayTree, TimeStep, Player]

    def step(carry: Carry) -> Carry:
        key, state, timestep, player = carry
        key, action_key, step_key = jax.random.split(key, 3)
        player, action = player.act(policy, action_key, timestep.obs)
        state, timestep = counted.step(step_key, state, action)
        return key, state, timestep, player.see(action, timestep)

    def play(key: Array) -> Evaluation:
        key, reset_key = jax.random.split(key)
        state, first = counted.reset(reset_key)
        _, _, final, _ = jax.lax.while_loop(
            lambda carry: ~carry[2].last & (carry[2].step < max_steps),
            step,
            (key, state, first, Player.start(policy, first.obs)),
        )
        metrics = dict(final.metrics)
        return Evaluation(metrics.pop("episode_return"), metrics.pop("episode_length"), metrics)

    return jax.vmap(play)(jax.random.split(key, episodes))
