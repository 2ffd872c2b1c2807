"""Between an env's observations and actions by agent, and the arrays of the env contract."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from maqac.deployment.signature import Signature
from maqac_envs import Observation
from maqac_envs.adapters.spaces import plain
from maqac_envs.hosted.games import MaskReader
from maqac_envs.hosted.interface import Interface, plain_name
from maqac_envs.types import ArrayTree

_NAME = re.compile(r"agent_([0-9]{1,9})(?:_([0-9]{1,9}))?")  # its slot, and its turn in that slot


@dataclasses.dataclass(frozen=True)
class Hosted:
    """The agents of an env that `from_gymnasium` or `from_pettingzoo` brought in."""

    interface: Interface
    is_team: bool  # whether it was trained with `team_reward`
    masks: MaskReader

    @classmethod
    def of(cls, policy: Any, env: Any) -> "Hosted":
        signature = Signature.known(policy)
        is_team = signature is not None and signature.spec.shared_reward
        return cls(policy.interface, is_team, MaskReader(env, policy.interface))

    @property
    def has_names(self) -> bool:
        return self.interface.container == "dict"

    def by_slot(self, values: Any) -> list[Any]:
        return self.interface.by_agent(values)

    def reward(self, rewards: Any) -> NDArray[np.float32]:
        """[A], as in training."""
        if self.interface.container == "tuple":
            rewards = np.broadcast_to(np.ravel(rewards), len(self.interface.agents))
        each = self.by_slot(rewards)
        own = _numbers(each)
        earners = max(sum(x is not None for x in each), 1)
        return np.full_like(own, own.sum() / earners) if self.is_team else own

    def observation(self, observed: Any, infos: Any) -> Observation:
        present = [x is not None for x in self.by_slot(observed)]
        masks = self.masks(infos, present)
        is_unmasked = any(present) and not self.masks.method and all(x is None for x in masks)
        if self.interface.asks_masks and is_unmasked:
            raise ValueError(
                "this policy's env gives its masks by action_masks(), so act through "
                'policy.controller(env), or put them in the info as "action_mask"'
            )
        if self.interface.reads_infos and is_unmasked and infos is None:
            raise ValueError("this policy's env gives its masks in the info, so pass that too")
        obs = self.interface.observation(observed, masks=masks)
        return obs.replace(global_state=None) if self.interface.state_size else obs

    def answer(self, action: NDArray[Any], observed: Any) -> Any:
        present = np.array([x is not None for x in self.by_slot(observed)])
        answer = self.interface.to_env_action(action, present)
        if not self.has_names:
            return answer
        names = {plain_name(name): name for name in observed}  # a tuple or an enum, not its text
        return {names[name]: x for name, x in answer.items()}


@dataclasses.dataclass(frozen=True)
class Adapted:
    """The agents of an env that `to_pettingzoo` shows."""

    sizes: tuple[int, ...]  # of each slot's action: its choices, or its real dimensions
    discrete: bool
    agent_state: ArrayTree  # shapes only, in the containers that the policy was trained on

    has_names = True

    @classmethod
    def of(cls, policy: Any, env: Any) -> "Adapted":
        signature = Signature.known(policy)
        if env is not None:
            return cls._of_spaces(env, signature)
        if signature is None:
            raise ValueError(
                f"{type(policy.algorithm).__name__} does not note the shapes of its env, so act "
                "through policy.controller(env), with the PettingZoo env"
            )
        spec = signature.spec
        return cls((spec.action_size,) * spec.num_agents, spec.discrete, signature.obs.agent_state)

    @classmethod
    def _of_spaces(cls, env: Any, signature: Signature | None) -> "Adapted":
        if not hasattr(env, "possible_agents"):
            raise ValueError(f"env must be what envs.to_pettingzoo gives, not {env!r}")
        count = len({_place(name)[0] for name in env.possible_agents})
        spaces = [env.action_space(f"agent_{slot}") for slot in range(count)]
        discrete = hasattr(spaces[0], "n")
        for x in () if discrete else spaces:
            if not hasattr(x, "low") or (x.low != -1).any() or (x.high != 1).any():
                raise ValueError(
                    f"this policy acts in [-1, 1], and the env's action space is {x}; use the env "
                    "that envs.to_pettingzoo gives, or rescale this one's actions with a wrapper"
                )
        sizes = tuple(int(x.n) if discrete else x.shape[0] for x in spaces)
        if signature is None:
            example = _example(env.observation_space("agent_0"))
            return cls(sizes, discrete, jax.tree.map(lambda x: x[None], example))
        spec = signature.spec
        if (max(sizes), discrete) != (spec.action_size, spec.discrete):
            kind = "discrete" if spec.discrete else "continuous"
            raise ValueError(
                f"this policy has {spec.action_size} {kind} actions, and the env's action space is "
                f"{spaces[sizes.index(max(sizes))]}"
            )
        return cls(sizes, discrete, signature.obs.agent_state)

    def by_slot(self, values: Mapping[str, Any]) -> list[Any]:
        """With None for an empty slot. Of two agents in one slot, the earlier has just left."""
        slots = [None] * len(self.sizes)
        for name in sorted(values, key=_place):
            if (slot := _place(name)[0]) >= len(slots):
                raise ValueError(f"this policy has {len(slots)} agents, so there is no {name!r}")
            slots[slot] = values[name]
        return slots

    def reward(self, rewards: Mapping[str, Any]) -> NDArray[np.float32]:
        return _numbers(self.by_slot(rewards))

    def observation(self, observed: Mapping[str, Any], infos: Any) -> Observation:
        mask = np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]
        active = np.zeros(len(mask), bool)
        likes, structure = jax.tree.flatten(self.agent_state)
        leaves = [np.zeros((len(mask), *x.shape[1:]), x.dtype) for x in likes]
        # The adapter has only dicts and tuples, and so may order the leaves otherwise.
        places = plain(jax.tree.unflatten(structure, list(np.arange(len(likes)))))
        for slot, name in enumerate(self.by_slot({name: name for name in observed})):
            if name is None:
                continue
            info = (infos or {}).get(name) or {}
            active[slot] = info.get("active", True)
            if "action_mask" in info:
                _fill(mask, slot, info["action_mask"], f"the action mask of {name}")
            for place, part in _paired(places, observed[name], name):
                _fill(leaves[place], slot, part, f"the observation of {name}")
        return Observation(jax.tree.unflatten(structure, leaves), None, mask, active)  # type: ignore[arg-type]

    def answer(self, action: NDArray[Any], observed: Mapping[str, Any]) -> dict[str, Any]:
        slots = {name: _place(name)[0] for name in observed}
        if self.discrete:
            return {name: int(action[slot]) for name, slot in slots.items()}
        return {name: action[slot, : self.sizes[slot]].copy() for name, slot in slots.items()}


def _numbers(rewards: list[Any]) -> NDArray[np.float32]:
    return np.array([0 if x is None else np.asarray(x).item() for x in rewards], np.float32)


def _place(name: Any) -> tuple[int, int]:
    if not isinstance(name, str) or not (match := _NAME.fullmatch(name)):
        raise ValueError(
            f"unknown agent {name!r}: this policy's agents are 'agent_0', 'agent_1' and so on, as "
            "envs.to_pettingzoo names them"
        )
    return int(match[1]), int(match[2] or 0)


def _example(space: Any) -> ArrayTree:
    """Zeros. A sample would move the space's random stream."""
    if not hasattr(space, "spaces"):
        return np.zeros(space.shape, space.dtype)
    if isinstance(space.spaces, Mapping):
        return {name: _example(part) for name, part in space.spaces.items()}
    return tuple(map(_example, space.spaces))


def _paired(places: ArrayTree, observation: Any, name: str) -> list[tuple[int, Any]]:
    structure: Any
    indices, structure = jax.tree.flatten(places)
    try:
        return list(zip(indices, structure.flatten_up_to(observation), strict=True))
    except ValueError:
        raise ValueError(
            f"the observation of {name} must have the structure {structure}; if the policy's env "
            "has containers of its own, open the policy with maqac.load(path, env=env)"
        ) from None


def _fill(array: NDArray[Any], slot: int, value: Any, what: str) -> None:
    if np.shape(value) != array.shape[1:]:
        raise ValueError(f"{what} must have shape {array.shape[1:]}, not {np.shape(value)}")
    array[slot] = value
