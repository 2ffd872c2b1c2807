"""Score a policy over a fixed number of whole episodes. N counts those that play side by side."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import Array

from maqac_envs import Env, EpisodeStatistics, TimeStep
from maqac_envs.branching import select
from maqac_envs.tasks import teams_of
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer
from maqac_rollout.acting import Player
from maqac_rollout.stepping import Answer, Order, Stepper, stepper_of
from maqac_rollout.types import PolicyFn

TEAM_RETURN = "return_"  # and the name of a team make the key of its return
MOST_EPISODES = 1_000_000


class Evaluation(PyTreeNode):
    """One entry per episode."""

    returns: Array  # float32 [N]: undiscounted, a mean over agents
    lengths: Array  # int32 [N]
    metrics: dict[str, Array]  # [N]: the env's metrics at the last step, and each team's return


class _Rules(NamedTuple):
    """What stays the same through an evaluation."""

    stepper: type[Stepper]
    limit: int
    teams: tuple[str, ...]


class _Episodes(NamedTuple):
    """[N, ...]. One that is over stays as it ended."""

    key: Array
    state: ArrayTree
    timestep: TimeStep
    player: Player
    totals: dict[str, Array]  # each team's return
    goes_on: Array


def evaluate(key: Array, env: Env, policy: PolicyFn, *, episodes: int = 10) -> Evaluation:
    """Play `episodes` episodes side by side, each to its end.

    Every env plays exactly one, since taking the first N to finish would favour short episodes.
    If the spec has `teams`, the metric `return_<team>` is the mean return of that team's agents.
    An env on the host needs no time limit; without one, an episode is cut after 120,000 steps.
    """
    require_integer("episodes", episodes, maximum=MOST_EPISODES)
    stepper = stepper_of(EpisodeStatistics(env), "evaluating")
    rules = _Rules(type(stepper), stepper.longest_episode(), teams_of(env))
    begin, act = (stepper.bind(function, policy, rules) for function in (_begin, _act))
    see = stepper.bind(_see, None, rules)

    def step(now: _Episodes) -> _Episodes:
        key, player, order = act(now)
        after: _Episodes = see(now, key, player, order.action, stepper.serve(order))
        return after

    rounds = []
    for own, reset_keys in stepper.rounds(key, episodes):
        end = stepper.while_loop(lambda x: x.goes_on, step, begin(own, stepper.reset(reset_keys)))
        metrics, is_over = end.timestep.metrics | end.totals, end.timestep.last
        is_known = not isinstance(is_over, jax.core.Tracer)
        if rules.limit != env.spec.max_steps and is_known and not all(is_over.tolist()):
            cut = f"an episode had not ended after {rules.limit:,} steps, and was scored on those"
            warnings.warn(f"{cut}; a time_limit makes evaluations quicker", stacklevel=1)
        returns, lengths = metrics.pop("episode_return"), metrics.pop("episode_length")
        rounds.append(Evaluation(returns, lengths, metrics))
    joined: Evaluation = _joined(rounds, episodes)
    return joined


def _begin(policy: PolicyFn, rules: _Rules, own: Array, first: Answer) -> _Episodes:
    timestep, names = first.timestep, _members(rules.teams).keys()
    for name in sorted(names & timestep.metrics.keys()):
        raise ValueError(f"the env's metric {name!r} has the name of a team's return; rename it")
    player = jax.vmap(lambda obs: Player.start(policy, obs))(timestep.obs)
    totals = dict.fromkeys(names, jnp.zeros(len(own), jnp.float32))
    return _Episodes(own, first.state, timestep, player, totals, _goes_on(rules, timestep))


def _act(policy: PolicyFn, rules: _Rules, now: _Episodes) -> tuple[Array, Player, Order]:
    own = jax.vmap(lambda key: rules.stepper.split(key, 3))(now.key)
    each: Any = jax.vmap(lambda x, key: x.player.act(policy, key, x.timestep.obs))
    player, action = each(now, own[:, 1])
    order = Order(now.state, action, rules.stepper.seeds(own[:, 2:]), skip=~now.goes_on)
    return own[:, 0], player, order


def _see(
    _: None, rules: _Rules, now: _Episodes, key: Array, player: Player, action: Array, got: Answer
) -> _Episodes:
    timestep, teams = got.timestep, _members(rules.teams)
    totals = {name: now.totals[name] + timestep.reward[:, x].mean(1) for name, x in teams.items()}
    player = jax.vmap(Player.see)(player, action, timestep)
    after = _Episodes(key, got.state, timestep, player, totals, _goes_on(rules, timestep))
    return jax.vmap(select)(now.goes_on, after, now)


def _goes_on(rules: _Rules, timestep: TimeStep) -> Array:
    return ~timestep.last & (timestep.step < rules.limit)


@functools.partial(jax.jit, static_argnums=1)
def _joined(rounds: list[Evaluation], episodes: int) -> Evaluation:
    joined: Evaluation = jax.tree.map(lambda *x: jnp.concatenate(x)[:episodes], *rounds)
    return joined


def _members(teams: tuple[str, ...]) -> dict[str, np.ndarray]:
    """The agents of each team, by the key of its return."""
    for name in sorted({"mean", "std"}.intersection(teams)):
        raise ValueError(f"a team cannot be called {name!r}, since return_{name} is of all agents")
    return {TEAM_RETURN + name: np.flatnonzero(np.array(teams) == name) for name in teams}
