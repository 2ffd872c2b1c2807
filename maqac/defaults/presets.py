"""Whose settings a run takes: a CPU's, as they were tuned, or an accelerator's, derived from them.

An accelerator steps a thousand envs in the time of one, so its preset has more envs. All that
decides how much is learned from a step stays as it was tuned: the updates for each env step, the
rows of replay and the steps of the ramp.
"""

from typing import Any

import jax

from maqac import settings
from maqac.training.trainer import Trainer
from maqac_envs import Env
from maqac_envs.tasks import tuned_task
from maqac_envs.validation import require_known

PRESETS = ("auto", "cpu", "accelerator")
# The settings of the trainer and the learner in which the presets differ.
SETTINGS = (
    "num_envs",
    "updates_per_step",
    "batch_size",
    "replay_size",
    "warmup_steps",
    "precision",
)

_MOST_ENVS = 1024
_MOST_GROWTH = 16  # a task that was tuned to few envs has large rows
_FEWEST_STEPS = 3000  # of each env, so that the policy sees the effect of many of its changes
_FEWEST_ROLLOUTS = 300  # the same for an on-policy learner, which changes once a rollout
# The tuned number of envs is added for this many full episodes in the budget. With 250, Hopper
# learned more slowly.
_EPISODES_FOR_GROWTH = 400
_ENVS_FOR_A_BATCH = 256  # beyond these, the batch grows too
_MOST_BATCH_GROWTH = 4
_FEWEST_WARMUP_STEPS = 25  # of each env, or the first updates would see nothing but starts
_STEPS_PER_MINUTE = 1_200_000  # an assumption, since sizes are fixed before anything is timed


def resolve(preset: str, env: Env) -> str:
    """Turn "auto" into "cpu" or "accelerator".

    An env of the user's may have rows of any size and may use the host, so it gets a CPU's.
    """
    require_known("preset", preset, PRESETS)
    if preset != "auto":
        return preset
    if jax.default_backend() == "cpu" or (task := tuned_task(env)) is None:
        return "cpu"
    uses_host = task.options.get("engine") == "c" or task.options.get("obs") == "rgb"
    return "cpu" if uses_host or env.on_host else "accelerator"


def expected_steps(steps: int | None, minutes: float | None) -> int | None:
    """The env steps that an accelerator is taken to make within these limits."""
    by_clock = None if minutes is None else max(int(minutes * _STEPS_PER_MINUTE), 1)
    return min((limit for limit in (steps, by_clock) if limit is not None), default=None)


def accelerator_envs(
    tuned_envs: int, steps: int | None, max_steps: int | None, rollout_steps: int = 1
) -> int:
    """`tuned_envs`, doubled for as long as each env gets its share of `steps`."""
    most = min(_MOST_ENVS, _MOST_GROWTH * tuned_envs)
    if steps is not None:
        by_episodes = tuned_envs * steps // (_EPISODES_FOR_GROWTH * (max_steps or 1))
        most = min(most, steps // max(_FEWEST_STEPS, _FEWEST_ROLLOUTS * rollout_steps), by_episodes)
    count = tuned_envs
    while 2 * count <= most:
        count *= 2
    return count


def accelerator_sizes(tuned: dict[str, Any], num_envs: int, rows_per_env: int) -> dict[str, int]:
    """The trainer's sizes for `num_envs`, each of which needs `rows_per_env` of replay."""
    usual = settings.values(Trainer) | tuned
    growth = max(num_envs / usual["num_envs"], 1)
    batch_growth = min(max(num_envs // _ENVS_FOR_A_BATCH, 1), _MOST_BATCH_GROWTH)
    return {
        "num_envs": num_envs,
        "updates_per_step": round(growth * usual["updates_per_step"]),
        "batch_size": batch_growth * usual["batch_size"],
        "replay_size": max(usual["replay_size"], num_envs * rows_per_env),
        "warmup_steps": max(usual["warmup_steps"], num_envs * _FEWEST_WARMUP_STEPS),
    }
