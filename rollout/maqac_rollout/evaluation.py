"""Score a policy over a fixed number of whole episodes."""

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Env, EpisodeStatistics, TimeStep
from maqac_envs.hosted.env import driven
from maqac_envs.tasks import teams_of
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout.acting import Player
from maqac_rollout.host_episodes import play_on_host
from maqac_rollout.types import PolicyFn

TEAM_RETURN = "return_"  # and the name of a team make the key of its return


class Evaluation(PyTreeNode):
    """One entry per episode."""

    returns: Array  # float32 [N]: undiscounted, a mean over agents
    lengths: Array  # int32 [N]
    metrics: dict[str, Array]  # [N]: the env's metrics at the last step, and each team's return


def evaluate(key: Array, env: Env, policy: PolicyFn, *, episodes: int = 10) -> Evaluation:
    """Play `episodes` episodes side by side, each to its end.

    Every env plays exactly one, since taking the first N to finish would favour short episodes.
    If the spec has `teams`, the metric `return_<team>` is the mean return of that team's agents.
    An env on the host needs no time limit; without one, an episode is cut after 10,000 steps.
    """
    require_integer("episodes", episodes)
    max_steps = env.spec.max_steps
    if host := driven(env):
        return Evaluation(*play_on_host(key, host, policy, episodes, max_steps), {})
    if max_steps is None:
        raise ValueError("evaluation needs episodes that end: wrap the env in TimeLimit")
    counted, teams = EpisodeStatistics(env), _members(teams_of(env))
    Carry = tuple[Array, ArrayTree, TimeStep, Player, dict[str, Array]]

    def step(carry: Carry) -> Carry:
        key, state, timestep, player, totals = carry
        key, action_key, step_key = jax.random.split(key, 3)
        player, action = player.act(policy, action_key, timestep.obs)
        state, timestep = counted.step(step_key, state, action)
        totals = {name: totals[name] + timestep.reward[x].mean() for name, x in teams.items()}
        return key, state, timestep, player.see(action, timestep), totals

    def play(key: Array) -> Evaluation:
        key, reset_key = jax.random.split(key)
        state, first = counted.reset(reset_key)
        for name in sorted(teams.keys() & first.metrics.keys()):
            raise ValueError(
                f"the env's metric {name!r} has the name of a team's return; rename it"
            )
        _, _, final, _, totals = jax.lax.while_loop(
            lambda carry: ~carry[2].last & (carry[2].step < max_steps),
            step,
            (
                key,
                state,
                first,
                Player.start(policy, first.obs),
                dict.fromkeys(teams, jnp.float32(0)),
            ),
        )
        metrics = {**final.metrics, **totals}
        return Evaluation(metrics.pop("episode_return"), metrics.pop("episode_length"), metrics)

    return jax.vmap(play)(jax.random.split(key, episodes))


def _members(teams: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The agents of each team, by the key of its return."""
    for name in sorted({"mean", "std"}.intersection(teams)):
        raise ValueError(f"a team cannot be called {name!r}, since return_{name} is of all agents")
    return {TEAM_RETURN + name: np.flatnonzero(np.array(teams) == name) for name in teams}
