"""Rows from a Minari dataset on this machine. Nothing is downloaded, and no env is made."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from maqac_envs import ActionRepeat, Env
from maqac_envs.archives import require_memory
from maqac_envs.files import user_path
from maqac_envs.hosted.actions import Ranges
from maqac_envs.hosted.env import interface_of
from maqac_envs.hosted.interface import Interface
from maqac_envs.hosted.observations import MASK
from maqac_envs.tasks import layers
from maqac_envs.validation import require_integer
from maqac_rollout import streams
from maqac_rollout.converters import hosted
from maqac_rollout.converters.actions import ActionReader
from maqac_rollout.converters.minari_envs import data_folder, metadata, reading
from maqac_rollout.types import Row

MAX_EPISODES = 100_000_000
_COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")


def from_minari(dataset: Any, env: Env | None = None, *, clip_actions: bool = False) -> Row:
    """NumPy rows [1, rows, ...], equal to those of `envs.from_gymnasium` for the dataset's spaces.

    Args:
        dataset: the folder of a Minari dataset, or a `minari.MinariDataset`.
        env: the env that the rows are for. If it is given, a dataset that does not fit is refused.
        clip_actions: clip continuous actions to their bounds, instead of refusing them.
    """
    return read_dataset(dataset, env, clip=clip_actions, strict=True)


def read_dataset(dataset: Any, env: Env | None, *, clip: bool, strict: bool) -> Row:
    """`from_minari`, with the options of an `ActionReader`."""
    if isinstance(dataset, str | os.PathLike):
        dataset = _opened(user_path(dataset))
    elif not hasattr(dataset, "iterate_episodes"):
        raise ValueError(f"dataset must be a folder or a minari.MinariDataset, not {type(dataset)}")
    if not isinstance(env, Env | None):
        raise ValueError(f"env must be an Env, such as envs.from_gymnasium gives, not {type(env)}")
    title = f"the Minari dataset {dataset.id}"
    if any(isinstance(x, ActionRepeat) and x.repeats > 1 for x in layers(env)):
        raise ValueError(
            f"the env repeats each action, so its steps are not those of {title}; use the "
            "Gymnasium env that the data was recorded in"
        )
    with _inside(title):
        interface = Interface.of_gymnasium(dataset.observation_space, dataset.action_space)
        theirs = None if env is None else interface_of(env)
        if env is not None and (theirs or strict):
            interface = _with_bounds(interface, theirs)
        if theirs and _meaning(theirs) != _meaning(interface):
            raise ValueError(
                f"observations are {dataset.observation_space} and actions {dataset.action_space}, "
                "and the env has other spaces; use the env that the data was recorded in"
            )
    reader, parts = ActionReader(clip=clip, strict=strict), []
    shared_reward = (interface.spec() if env is None else env.spec).shared_reward
    for episode in _episodes(dataset, title):
        with _inside(f"episode {episode.id} of {title}"):
            steps = hosted.steps_for(interface, _arrays(interface, episode))
            if len(ends := steps.episodes.ends) > 1:
                raise ValueError(f"step {ends[0]} is marked as its end, and more steps follow")
            parts.append(hosted.rows_for(interface, steps, reader, shared_reward=shared_reward))
        if len(parts) == 1:
            size = sum(x.nbytes for x in jax.tree.leaves(parts)) // (steps.count + 1)
            with reading(title):
                require_memory("it", size * int(dataset.total_steps))
    if not parts:
        raise ValueError(f"{title} has no episodes")
    rows: Row = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *parts)
    return rows if env is None else streams.require_fit(rows, env)


def _opened(path: Path) -> Any:
    if not {"observation_space", "action_space"} <= (stored := metadata(path)).keys():
        raise ValueError(  # Minari would make the env, to ask it
            f"{path} does not record its spaces, and maqac imports nothing that a file names; in "
            "Python, pass minari.load_dataset(id) to rollout.from_minari"
        )
    count = stored.get("total_episodes")
    require_integer(f"total_episodes of {path}", count, minimum=0, maximum=MAX_EPISODES)
    try:
        import minari  # type: ignore[import-untyped]
    except ImportError as error:
        raise ValueError('a Minari dataset needs an extra: pip install "maqac[minari]"') from error
    with reading(str(path)):
        return minari.MinariDataset(data_folder(path))


def _episodes(dataset: Any, title: str) -> Iterator[Any]:
    with reading(title):
        yield from dataset.iterate_episodes()


def _arrays(interface: Interface, episode: Any) -> dict[str, Any]:
    arrays = {name: getattr(episode, name) for name in _COLUMNS}
    if interface.spec().discrete and not any(agent.sees_mask for agent in interface.agents):
        masks = (episode.infos or {}).get(MASK)
        if isinstance(masks, dict):  # which is how Minari gives back a tuple in an info
            masks = tuple(masks[key] for key in sorted(masks, key=lambda x: (len(x), x)))
        arrays["action_masks"] = masks
    return arrays


def _with_bounds(recorded: Interface, theirs: Interface | None) -> Interface:
    """The bounds that the dataset's actions lack are the env's: -1 and 1 for one written in JAX."""
    agents = list(recorded.agents)
    for index, agent in enumerate(agents[: len(theirs.agents) if theirs else None]):
        if not isinstance(own := agent.actions, Ranges):
            continue
        unit = dataclasses.replace(own, low=(-1.0,) * own.size, high=(1.0,) * own.size)
        other = theirs.agents[index].actions if theirs else unit
        if isinstance(other, Ranges) and other.size == own.size:
            low, high = (
                tuple(y if x is None else x for x, y in zip(*pair, strict=True))
                for pair in [(own.low, other.low), (own.high, other.high)]
            )
            filled = dataclasses.replace(own, low=low, high=high)
            agents[index] = dataclasses.replace(agent, actions=filled)
    return dataclasses.replace(recorded, agents=tuple(agents))


def _meaning(interface: Interface) -> Any:
    """All that decides what an observation or an action stands for."""
    return [(x.parts, dataclasses.replace(x.actions, dtype="")) for x in interface.agents]


@contextlib.contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {place}, {error}") from error
