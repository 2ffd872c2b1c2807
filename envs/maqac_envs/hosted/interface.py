"""What an outside env's agents see and do, and how that maps onto the env contract.

Shapes: N envs, A agents, F features, D actions.
"""

import dataclasses
import json
import numbers
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from maqac_envs.hosted.actions import Choices, Ranges, actions_of
from maqac_envs.hosted.observations import MASK, Part, as_numbers, has_mask, parts_of
from maqac_envs.types import EnvSpec, Observation

Space = spaces.Space[Any]

_MOST_AGENTS = 10_000


@dataclasses.dataclass(frozen=True)
class Agent:
    name: str | int
    parts: tuple[Part, ...]
    actions: Choices | Ranges
    sees_mask: bool = False  # in its observation; any agent may have one in its info

    @classmethod
    def of(cls, name: Any, observation_space: Space, action_space: Space, owner: str) -> "Agent":
        parts, actions = parts_of(observation_space, owner), actions_of(action_space, owner)
        return cls(plain_name(name), parts, actions, has_mask(observation_space))

    @property
    def images(self) -> list[tuple[int, ...]]:
        return [part.image_shape for part in self.parts if part.is_image]


@dataclasses.dataclass(frozen=True)
class Interface:
    """It is plain data, so a run folder can hold it and a loaded policy can act in the env."""

    agents: tuple[Agent, ...]
    container: str  # of the agents' values: "dict" by name, "tuple", or "none" for a lone agent
    state_size: int = 0  # the numbers in the env's `state()`; 0 if the observations stand in
    # The env has a method `action_masks`, so its observations and infos may not be enough to act.
    asks_masks: bool = dataclasses.field(default=False, compare=False)
    reads_infos: bool = dataclasses.field(default=False, compare=False)  # for masks that are there

    def __post_init__(self) -> None:
        _require_count(self.agents)
        kinds = {isinstance(agent.actions, Choices): agent.name for agent in self.agents}
        if len(kinds) > 1:
            raise ValueError(
                f"{kinds[True]} has discrete actions and {kinds[False]} a Box, and maqac's "
                "learners need one kind for all agents"
            )
        if any(agent.images != self.agents[0].images for agent in self.agents):
            flat = (dataclasses.replace(x, parts=as_numbers(x.parts)) for x in self.agents)
            object.__setattr__(self, "agents", tuple(flat))

    @classmethod
    def of_gymnasium(cls, observation_space: Space, action_space: Space) -> "Interface":
        """Two Tuples of one length hold a space for each agent, as in lbforaging and rware."""
        if (
            isinstance(observation_space, spaces.Tuple)
            and isinstance(action_space, spaces.Tuple)
            and len(observation_space) == len(action_space)
        ):
            _require_count(action_space)
            pairs = enumerate(zip(observation_space, action_space, strict=True))
            return cls(tuple(Agent.of(i, *pair, f"agent {i}") for i, pair in pairs), "tuple")
        return cls((Agent.of(0, observation_space, action_space, "the env"),), "none")

    @classmethod
    def of_pettingzoo(cls, env: Any, state_size: int = 0) -> "Interface":
        _require_count(env.possible_agents)
        agents = (
            Agent.of(name, env.observation_space(name), env.action_space(name), str(name))
            for name in env.possible_agents
        )
        return cls(tuple(agents), "dict", state_size)

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(json.dumps(dataclasses.asdict(self)))
        return {name: x for name, x in plain.items() if x is not False}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Interface":
        def agent(stored: dict[str, Any]) -> Agent:
            kind = Choices if "sizes" in stored["actions"] else Ranges
            parts = tuple(Part(**_with_tuples(part)) for part in stored["parts"])
            actions = kind(**_with_tuples(stored["actions"]))
            return Agent(stored["name"], parts, actions, stored["sees_mask"])

        fields: dict[str, Any] = {**stored, "agents": tuple(map(agent, stored["agents"]))}
        return cls(**fields)

    def bounded(self, low: float, high: float) -> "Interface":
        """With `low` and `high` for the bounds that its Box actions lack."""
        actions: list[Any] = [x.actions for x in self.agents]
        if self.spec().discrete or not any(None in x.low + x.high for x in actions):
            raise ValueError(
                "action_bounds are for a Box that lacks a bound, and this env has none"
            )
        pairs = zip(self.agents, actions, strict=True)
        agents = (dataclasses.replace(agent, actions=x.bounded(low, high)) for agent, x in pairs)
        return dataclasses.replace(self, agents=tuple(agents))

    def spec(self, max_steps: int | None = None) -> EnvSpec:
        return EnvSpec(
            num_agents=len(self.agents),
            action_size=max(agent.actions.size for agent in self.agents),
            discrete=isinstance(self.agents[0].actions, Choices),
            max_steps=max_steps,
            shared_reward=len(self.agents) == 1,
        )

    def by_agent(self, values: Any) -> list[Any]:
        """The env's observations or actions as a list, with None for an agent that has none."""
        if self.container == "none":
            return [values]
        if self.container == "tuple":
            if len(values) != len(self.agents):
                raise ValueError(f"expected {len(self.agents)} agents' values, not {len(values)}")
            return list(values)
        known = [agent.name for agent in self.agents]
        named = {plain_name(x): value for x, value in values.items()}
        for name in named:
            if name not in known:
                raise ValueError(f"{name!r} is not one of the agents {known}")
        return [named.get(name) for name in known]

    def masks_in(self, info: Mapping[Any, Any] | None) -> list[Any]:
        """Each agent's action mask in what the env gave as its info, or None."""
        if info and self.container == "dict":
            named = {plain_name(name): own for name, own in info.items()}
            return [(named.get(agent.name) or {}).get(MASK) for agent in self.agents]
        mask = info.get(MASK) if isinstance(info, Mapping) else None
        return [None] * len(self.agents) if mask is None else self.by_agent(mask)

    def observation(
        self, observed: Any, info: Any = None, masks: Sequence[Any] = ()
    ) -> Observation:
        """One of the env's own observations. If the env has a `state()`, `global_state` is 0."""
        seen = self.by_agent(observed)
        active = np.array([[x is not None for x in seen]])
        obs = self.observations([seen], [masks or self.masks_in(info)], active, [None])
        first: Observation = jax.tree.map(lambda x: x[0], obs)
        return first

    def observations(
        self,
        seen: Sequence[Sequence[Any]],
        masks: Sequence[Sequence[Any]],
        active: NDArray[np.bool_],
        states: Sequence[Any],
    ) -> Observation:
        """[N, ...], from lists [N][A] with None for what is absent, and each env's `state()`."""
        shape, agents = active.shape, self.agents
        features = np.zeros(
            (*shape, max(sum(x.width for x in y.parts) for y in agents)), np.float32
        )
        images = [np.zeros((*shape, *size), np.uint8) for size in agents[0].images]
        legal = np.zeros((*shape, max(agent.actions.size for agent in agents)), bool)
        for index, agent in enumerate(agents):
            legal[:, index, : agent.actions.size] = True
            if not (rows := [n for n, each in enumerate(seen) if each[index] is not None]):
                continue
            values, start, pictures = [seen[n][index] for n in rows], 0, iter(images)
            where = slice(None) if len(rows) == len(seen) else rows
            for part in agent.parts:
                if part.is_image:
                    next(pictures)[where, index] = part.read(values)
                else:
                    features[where, index, start : start + part.width] = part.read(values)
                    start += part.width
            if isinstance(choices := agent.actions, Choices):
                for row, value in zip(rows, values, strict=True):
                    mask = value[MASK] if agent.sees_mask else masks[row][index]
                    if mask is not None:
                        legal[row, index, : choices.size] = choices.legal(mask)
        own = _named(features, images)
        return Observation(own, self._global_state(features, images, states), legal, active)  # type: ignore[arg-type]

    def to_env_actions(self, actions: NDArray[Any]) -> list[tuple[Any, ...]]:
        """[N][A], from a learner's [N, A] or [N, A, D]."""
        each = (agent.actions.to_env(actions[:, i]) for i, agent in enumerate(self.agents))
        return list(zip(*each, strict=True))

    def to_env_action(self, action: NDArray[Any], active: NDArray[np.bool_]) -> Any:
        """A learner's joint action, as the env's `step` takes it."""
        (each,) = self.to_env_actions(action[None])
        if self.container == "dict":
            return {x.name: a for x, a, acts in zip(self.agents, each, active, strict=True) if acts}
        return each if self.container == "tuple" else each[0]

    def no_action(self) -> NDArray[Any]:
        """Zeros in the shape of a joint action."""
        spec = self.spec()
        if spec.discrete:
            return np.zeros(spec.num_agents, np.int32)
        return np.zeros((spec.num_agents, spec.action_size), np.float32)

    def _global_state(
        self, features: NDArray[Any], images: list[NDArray[Any]], states: Sequence[Any]
    ) -> Any:
        count = len(features)
        if not self.state_size:
            stacked = [x.reshape(count, 1, -1, *x.shape[-2:]) for x in images]
            return _named(features.reshape(count, 1, features[0].size), stacked)
        whole = np.zeros((count, 1, self.state_size), np.float32)
        for row, state in enumerate(states):
            if state is not None and np.size(state) != self.state_size:
                raise ValueError(f"state() has {np.size(state)} numbers, and had {self.state_size}")
            whole[row] = 0 if state is None else np.ravel(state)
        return whole


def plain_name(name: Any) -> str | int:
    """An agent's name as JSON can hold it."""
    if isinstance(name, str):
        return name
    return int(name) if isinstance(name, numbers.Integral) else str(name)


def _named(features: NDArray[Any], images: list[NDArray[Any]]) -> Any:
    if not images:
        return features
    named = {f"image_{index}": image for index, image in enumerate(images)}
    return named | ({"state": features} if features.size else {})


def _require_count(agents: Sized) -> None:
    if not 0 < len(agents) <= _MOST_AGENTS:
        raise ValueError(
            f"the env has {len(agents):,} agents, and maqac takes 1 to {_MOST_AGENTS:,}"
        )


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in stored.items()}
