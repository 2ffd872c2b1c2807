"""Read a recording in the spaces of a Gymnasium or PettingZoo env, as that env's steps are read."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from maqac_envs import Observation
from maqac_envs.hosted.actions import Choices
from maqac_envs.hosted.interface import Agent, Interface
from maqac_envs.hosted.observations import MASK, Part
from maqac_rollout.converters.actions import ActionReader
from maqac_rollout.converters.fields import Field
from maqac_rollout.converters.steps import Steps
from maqac_rollout.types import Row

_AGENTS_OWN = ("observations", "next_observations", "action_masks", "next_action_masks", "actions")
_CHUNK = 16_384  # rows that are Python objects at one time


def steps_for(interface: Interface, given: Mapping[str, Any]) -> Steps:
    steps = Steps(given, [str(agent.name) for agent in interface.agents])
    for name in _AGENTS_OWN if interface.container != "none" else ():
        steps.fields.split(name, steps.agents)
    return steps


def rows_for(
    interface: Interface, steps: Steps, reader: ActionReader, *, shared_reward: bool
) -> Row:
    blank = interface.no_action()
    actions = np.zeros((steps.count, *blank.shape), blank.dtype)
    for index, agent in enumerate(interface.agents):
        field = steps.of_steps(_name(interface, agent, "actions"))
        acts, own = steps.episodes.acts[:, index], agent.actions
        if isinstance(own, Choices):
            actions[:, index] = reader.discrete(field, own, acts)
        else:
            actions[:, index, : own.size] = reader.continuous(field, own, acts).reshape(
                -1, own.size
            )
    episodes = steps.episodes
    # PettingZoo shows and pays an agent once more when it leaves, and then no longer.
    is_shown = episodes.active | episodes.after_steps(episodes.acts, False)
    is_shown |= interface.container != "dict"
    if len(interface.agents) > 1 and not shared_reward:  # as in the env's own timesteps
        episodes = steps.episodes = dataclasses.replace(episodes, marks_cuts=True)
    obs, after = _observations(interface, steps, is_shown), is_shown[episodes.step > 0]
    return steps.rows(obs, actions, shared_reward=shared_reward, is_shown=after)


def _observations(interface: Interface, steps: Steps, is_shown: NDArray[np.bool_]) -> Observation:
    episodes, agents = steps.episodes, interface.agents
    parts = [_parts(interface, steps, index) for index in range(len(agents))]
    masks = [_masks(interface, steps, index) for index in range(len(agents))]
    states = _states(interface, steps)
    flat = dataclasses.replace(interface, agents=tuple(map(_with_flat_paths, agents)))

    def chunk(rows: slice) -> Observation:
        each = []
        for shown, own in zip(is_shown[rows].T.tolist(), parts, strict=True):
            values = zip(shown, *(part[rows] for part in own), strict=True)
            each.append([row[1:] if row[0] else None for row in values])
        seen = list(zip(*each, strict=True))
        legal = list(zip(*(own[rows] for own in masks), strict=True))
        return flat.observations(seen, legal, episodes.active[rows], states[rows])

    chunks = [chunk(slice(at, at + _CHUNK)) for at in range(0, len(is_shown), _CHUNK)]
    obs: Observation = jax.tree.map(lambda *x: np.concatenate(x), *chunks)
    return obs


def _with_flat_paths(agent: Agent) -> Agent:
    """It observes the tuple of its parts, and gets its mask beside that."""
    parts = tuple(dataclasses.replace(x, path=(index,)) for index, x in enumerate(agent.parts))
    return dataclasses.replace(agent, parts=parts, sees_mask=False)


def _parts(interface: Interface, steps: Steps, index: int) -> list[NDArray[Any]]:
    """[M, ...] for each part of one agent's observation."""
    agent, acts = interface.agents[index], steps.episodes.acts[:, index]
    return [
        steps.observed(
            _name(interface, agent, "observations", *part.path),
            functools.partial(_read_part, part),
            acts,
        )
        for part in agent.parts
    ]


def _read_part(part: Part, field: Field) -> NDArray[Any]:
    field = field.shaped(part.shape)
    if part.kind != "choices":
        return field.cast(np.uint8 if part.is_image else np.float32)
    low = np.reshape(part.starts, part.shape)
    return field.whole(low, low + np.reshape(part.sizes, part.shape) - 1)


def _masks(interface: Interface, steps: Steps, index: int) -> Any:
    """One agent's [M, choices], or M times None."""
    agent, acts = interface.agents[index], steps.episodes.acts[:, index]
    where = ("observations", MASK) if agent.sees_mask else ("action_masks",)
    name = _name(interface, agent, *where)
    names = steps.fields.names(name) or ([name] if agent.sees_mask else [])
    if not names or not (agent.sees_mask or isinstance(agent.actions, Choices)):
        return [None] * len(steps.episodes.active)
    each = [steps.observed(x, lambda field: field.cast(np.int8), acts) for x in names]
    return np.concatenate([x.reshape(len(x), -1) for x in each], axis=1)


def _states(interface: Interface, steps: Steps) -> Any:
    """[M, size], or M times None."""
    if not (size := interface.state_size):
        return [None] * len(steps.episodes.active)
    if not steps.fields.names("global_states"):
        raise ValueError(
            f"critics see this env's state(), so give it as global_states [steps, {size}], or make "
            "the env with use_state=False"
        )

    def read(field: Field) -> NDArray[Any]:
        flat = dataclasses.replace(field, values=field.values.reshape(len(field), -1))
        return flat.shaped([size]).cast(np.float32)

    return steps.observed("global_states", read)


def _name(interface: Interface, agent: Agent, field: str, *path: str | int) -> str:
    owner = () if interface.container == "none" else (agent.name,)
    return "/".join(map(str, (field, *owner, *path)))
