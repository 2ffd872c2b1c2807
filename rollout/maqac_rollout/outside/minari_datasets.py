"""Rows from a Minari dataset on this machine. Nothing is downloaded, and no env is made."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from maqac_envs import ActionRepeat, Env
from maqac_envs.archives import SUFFIX
from maqac_envs.files import user_path
from maqac_envs.hosted.env import interface_of
from maqac_envs.hosted.interface import Interface
from maqac_envs.hosted.observations import MASK
from maqac_envs.hosted.tasks import imports_nothing
from maqac_envs.tasks import layers
from maqac_rollout import streams
from maqac_rollout.outside import hosted
from maqac_rollout.outside.actions import ActionReader
from maqac_rollout.types import Row

_METADATA = "metadata.json"
_COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")


def from_minari(dataset: Any, env: Env | None = None, *, clip_actions: bool = False) -> Row:
    """NumPy rows [1, rows, ...], equal to those of `envs.from_gymnasium` for the dataset's spaces.

    Args:
        dataset: the folder of a Minari dataset, or a `minari.MinariDataset`.
        env: the env that the rows are for. If it is given, a dataset that does not fit is refused.
        clip_actions: clip continuous actions to their bounds, instead of refusing them.
    """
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
        if (
            env is not None
            and (theirs := interface_of(env))
            and _meaning(theirs) != _meaning(interface)
        ):
            raise ValueError(
                f"observations are {dataset.observation_space} and actions {dataset.action_space}, "
                "and the env has other spaces; use the env that the data was recorded in"
            )
    reader, parts = ActionReader(clip=clip_actions), []
    shared_reward = (interface.spec() if env is None else env.spec).shared_reward
    for episode in _episodes(dataset, title):
        with _inside(f"episode {episode.id} of {title}"):
            recording = hosted.recording_for(interface, _arrays(interface, episode))
            if len(ends := recording.episodes.ends) > 1:
                raise ValueError(f"step {ends[0]} is marked as its end, and more steps follow")
            parts.append(hosted.rows_for(interface, recording, reader, shared_reward=shared_reward))
    if not parts:
        raise ValueError(f"{title} has no episodes")
    rows: Row = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *parts)
    return rows if env is None else streams.require_fit(rows, env)


def is_minari(path: Path) -> bool:
    """A maqac dataset may hold a user's own `metadata.json` too."""
    return (_data_folder(path) / _METADATA).is_file() and not any(path.glob(f"*{SUFFIX}"))


def recorded_env(path: Path) -> tuple[str, dict[str, Any]] | None:
    """The name and the options that make the dataset's env again, unless it had wrappers."""
    stored = _metadata(path).get("env_spec")
    with _reading(str(path)):
        spec = json.loads(stored or "null")
        if not spec or spec.get("additional_wrappers"):
            return None
        if not imports_nothing(name := f"gymnasium:{spec['id']}"):
            return None
        options = spec["kwargs"] | {"max_episode_steps": spec["max_episode_steps"]}
    usual: dict[str, Any] = {}
    if known := gymnasium.registry.get(spec["id"]):
        usual = known.kwargs | {"max_episode_steps": known.max_episode_steps}
        usual = json.loads(json.dumps(usual, default=repr))
    options.pop("render_mode", None)
    return name, {key: x for key, x in options.items() if key not in usual or x != usual[key]}


def _data_folder(path: Path) -> Path:
    return path / "data" if (path / "data").is_dir() else path


def _metadata(path: Path) -> dict[str, Any]:
    if not (file := _data_folder(path) / _METADATA).is_file():
        raise ValueError(
            f"{path} is not the folder of a Minari dataset, as it has no data/{_METADATA}; Minari "
            "keeps its datasets in ~/.minari/datasets"
        )
    with _reading(str(file)):
        metadata = json.loads(file.read_bytes())
    if not isinstance(metadata, dict) or "dataset_id" not in metadata:
        raise ValueError(f"{file} does not describe a Minari dataset")
    return metadata


def _opened(path: Path) -> Any:
    if not {"observation_space", "action_space"} <= _metadata(path).keys():
        raise ValueError(  # Minari would make the env, to ask it
            f"{path} does not record its spaces, and maqac imports nothing that a file names; in "
            "Python, pass minari.load_dataset(id) to rollout.from_minari"
        )
    try:
        import minari  # type: ignore[import-untyped]
    except ImportError as error:
        raise ValueError('a Minari dataset needs an extra: pip install "maqac[minari]"') from error
    with _reading(str(path)):
        return minari.MinariDataset(_data_folder(path))


def _episodes(dataset: Any, title: str) -> Iterator[Any]:
    with _reading(title):
        yield from dataset.iterate_episodes()


def _arrays(interface: Interface, episode: Any) -> dict[str, Any]:
    arrays = {name: getattr(episode, name) for name in _COLUMNS}
    if interface.spec().discrete and not any(agent.sees_mask for agent in interface.agents):
        masks = (episode.infos or {}).get(MASK)
        if isinstance(masks, dict):  # which is how Minari gives back a tuple in an info
            masks = tuple(masks[key] for key in sorted(masks, key=lambda x: (len(x), x)))
        arrays["action_masks"] = masks
    return arrays


def _meaning(interface: Interface) -> Any:
    """All that decides what an observation or an action stands for."""
    return [(x.parts, dataclasses.replace(x.actions, dtype="")) for x in interface.agents]


@contextlib.contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {place}, {error}") from error


@contextlib.contextmanager
def _reading(title: str) -> Iterator[None]:
    """Minari meets a damaged file with errors of many kinds, and a missing package with advice."""
    try:
        yield
    except (
        *(OSError, ValueError, LookupError, TypeError, AttributeError),
        *(AssertionError, NotImplementedError, ImportError),
    ) as error:
        raise ValueError(f"cannot read {title}: {type(error).__name__}: {error}") from error
