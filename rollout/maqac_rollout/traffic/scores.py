"""Score any policy as a driver, from Python."""

from typing import Any

import jax
from jax import Array

from maqac_envs import Env
from maqac_envs.traffic.scoring import each_car
from maqac_envs.traffic.scoring import episodes as whole_episodes
from maqac_envs.traffic.scoring.tally import summarize
from maqac_envs.traffic.simulation.drives import MAX_STEPS
from maqac_envs.validation import require_known
from maqac_rollout.actors import actor_of
from maqac_rollout.types import PolicyFn


def evaluate_driving(
    key: Array, env: Env, policy: PolicyFn | str, *, episodes: int = 64, outcomes: bool = False
) -> dict[str, float]:
    """`success`, `rmse_10s_m` and `acceleration_jsd` of `policy` on a `traffic` env.

    `policy` may also be the baseline "idm" or "constant_speed". One key gives every policy the
    same episodes, which are also those of `evaluate`. A score that no car qualifies for is NaN.
    With `outcomes`, the shares `completed`, `collided` and `timed_out` come first: `success`
    counts the first and the last alike, so a driver that stands still scores well on it.
    This compiles its own rollout and finishes on the host, so do not jit it.
    """
    driver = policy if isinstance(policy, str) else actor_of(policy)
    return whole_episodes.score(key, env, driver, episodes=episodes, outcomes=outcomes)


def evaluate_each_car(
    key: Array,
    env: Env,
    policy: PolicyFn | str,
    *,
    agents: int | None = None,
    max_steps: int = MAX_STEPS,
) -> dict[str, Any]:
    """Drive every car of a `traffic` env's recordings once. This is `maqac eval --each-car`.

    A drive lasts from the car's entry until it leaves, collides or has used `max_steps` frames.
    The other cars replay, and brake for it. This compiles its own rollout and finishes on the
    host, so do not jit it.

    Args:
        key: decides the draws of a policy that makes any.
        env: gives the recordings, the kind of observation and any wrappers. Its `control` and
            its time limit do not matter.
        policy: as for `evaluate`; or "idm", "constant_speed", "standing" or "expert".
        agents: how many agents the policy expects; by default the env's. It drives as the first,
            and the others are inactive. 1 is quickest, for a policy that treats all slots alike.
        max_steps: the frames after which a drive has timed out.

    Returns:
        The shares `completed`, `collided` and `timed_out`, which add up to 1, the other scores
        of docs/traffic.md, the number of `cars`, and under `intervals` each score's 95% interval.
    """
    test = each_car.EachCar(env, max_steps=max_steps)
    if isinstance(policy, str):
        require_known("baseline", policy, each_car.BASELINES)
        return summarize(jax.jit(test.baseline)(each_car.BASELINES.index(policy)))
    return summarize(jax.jit(lambda key: test.drive(key, actor_of(policy, agents)))(key))
