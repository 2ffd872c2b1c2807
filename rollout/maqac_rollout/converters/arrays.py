"""Rows from plain arrays, given in Python or in a file from `numpy.savez`."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from maqac_envs import Env
from maqac_envs.archives import Arrays
from maqac_envs.hosted.env import interface_of
from maqac_envs.types import ArrayTree
from maqac_rollout.converters import hosted, native
from maqac_rollout.converters.actions import ActionReader
from maqac_rollout.types import Row


def from_arrays(
    env: Env,
    *,
    observations: ArrayTree,
    actions: ArrayTree,
    rewards: ArrayTree,
    terminations: ArrayTree,
    truncations: ArrayTree,
    next_observations: ArrayTree = None,
    global_states: ArrayTree = None,
    next_global_states: ArrayTree = None,
    action_masks: ArrayTree = None,
    next_action_masks: ArrayTree = None,
    active: ArrayTree = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    clip_actions: bool = False,
) -> Row:
    """NumPy rows [1, rows, ...] for `env`, from N steps of episodes that follow one another.

    The first axis of every array counts steps. With A agents, the second counts agents. An env from
    Gymnasium or PettingZoo takes the values of its own spaces: a Dict or a Tuple is a dict or a
    tuple of arrays, and each agent may have its own arrays, under its name.

    Args:
        env: the env that the rows are for. It is not stepped.
        observations: what was seen before each step. Each episode's final observation may follow
            its last step, or be in `next_observations`. Without it, the last step of a truncated
            episode is left out.
        actions: in the bounds of a Gymnasium or PettingZoo env, and for other envs in [-1, 1].
        rewards: [N] or [N, A].
        terminations: [N] or [N, A]: the task ended in this step, so no reward can follow.
        truncations: [N] or [N, A]: the episode was cut short after this step, as by a time limit.
        next_observations: what was seen after each step.
        global_states: what critics see, if that is more than the observations.
        next_global_states: the same after each step, to go with `next_observations`.
        action_masks: the legal discrete actions.
        next_action_masks: the same after each step, to go with `next_observations`.
        active: [N, A]: who acts in each step. By default, every agent that has not yet been
            terminated or truncated.
        action_bounds: the (low, high) of continuous `actions`, if they are not those above.
        clip_actions: clip continuous actions to their bounds, instead of refusing them.

    Raises:
        ValueError: for a wrong shape, dtype or value. It names the array and the place.
    """
    given = dict(locals())
    del given["env"], given["action_bounds"], given["clip_actions"]
    return _rows(env, given, ActionReader(action_bounds, clip_actions))


def is_array_file(path: Path) -> bool:
    """Whether `path` is an `.npz` file, and not an entry of a maqac dataset."""
    try:
        with zipfile.ZipFile(path) as archive:
            return path.suffix.lower() == ".npz" and "meta.npy" not in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def from_array_file(path: Path, env: Env, *, clip: bool, strict: bool) -> Row:
    """The file's arrays are named like the arguments of `from_arrays`."""
    given = dict(Arrays(path))
    clip = bool(np.any(given.pop("clip_actions", False))) or clip
    try:
        return _rows(env, given, ActionReader(given.pop("action_bounds", None), clip, strict))
    except ValueError as error:
        raise ValueError(f"in {path}, {error}") from error


def _rows(env: Env, given: Mapping[str, Any], reader: ActionReader) -> Row:
    if not isinstance(env, Env):
        raise ValueError(
            f"env must be an Env, such as envs.make or envs.from_gymnasium gives, not {type(env)}"
        )
    if interface := interface_of(env):
        steps = hosted.steps_for(interface, given)
        rows = hosted.rows_for(interface, steps, reader, shared_reward=env.spec.shared_reward)
    else:
        steps = native.steps_for(env, given)
        rows = native.rows_for(env, steps, reader)
    # Final observations prove where episodes end. Without them, a missing flag would join two.
    # A PettingZoo env's limit is only what it claims.
    longest, limit = steps.episodes.step.max(), env.spec.max_steps or np.inf
    is_firm = interface is None or interface.container != "dict"
    if reader.strict and is_firm and not steps.has_finals and longest > limit:
        raise ValueError(
            f"the data has an episode of {longest:,} steps, and the env's have at most "
            f"{limit:,}; set truncations where each was cut, or give next_observations"
        )
    return rows
