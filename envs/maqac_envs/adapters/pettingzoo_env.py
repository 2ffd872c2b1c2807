"""The `ParallelEnv` that `to_pettingzoo` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from pettingzoo import ParallelEnv

from maqac_envs.adapters.session import ResetNeeded, Session
from maqac_envs.adapters.spaces import space_of, take
from maqac_envs.validation import require_known

ByAgent = dict[str, Any]

_LONGEST_WAIT = 1000  # steps with nobody present, after which an env with no limit counts as over


class Parallel(ParallelEnv[str, Any, Any]):  # type: ignore[misc]  # PettingZoo is untyped
    """An agent is listed from its first active step until it terminates or the episode ends.

    PettingZoo lets no agent come back, so the later occupants of slot 2 are "agent_2_1",
    "agent_2_2" and so on. They join `possible_agents` as they enter.
    """

    def __init__(self, session: Session, render_mode: str | None) -> None:
        self._session = session
        self._generator, _ = seeding.np_random()
        self._founders = {f"agent_{slot}": slot for slot in range(session.spec.num_agents)}
        self._slots = dict(self._founders)  # of every name given out so far
        self._entries = [0] * session.spec.num_agents  # per slot, in this episode
        self.metadata, self.render_mode = session.metadata, render_mode
        self.agents: list[str] = []
        self.possible_agents = list(self._founders)
        self.state_space = space_of(session.global_state(session.example))
        self.observation_spaces, self.action_spaces = {}, {}
        for name, slot in self._founders.items():
            self.observation_spaces[name] = space_of(take(session.example.obs.agent_state, slot))
            self.action_spaces[name] = self._make_action_space(slot)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._generator, _ = seeding.np_random(seed)
        self._session.reset(self._generator)
        self.agents, self.possible_agents = [], list(self._founders)
        self._entries = [0] * len(self._entries)
        obs, _, _, _, infos = _by_field({name: self._outcome(name) for name in self._admit()})
        if seed is not None:
            # PettingZoo's tools seed the spaces of `agents`, and so would miss the latecomers'.
            for name, slot in self._founders.items():
                if name not in self.agents:
                    self.action_spaces[name].seed(seed + slot)
        return obs, infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self._session.step(self._joint(actions))
        outcomes = {name: self._outcome(name) for name in self.agents}
        self.agents = [
            name
            for name, (_, _, terminated, truncated, _) in outcomes.items()
            if not (terminated or truncated)
        ]
        return _by_field(outcomes | {name: self._outcome(name) for name in self._admit()})

    def state(self) -> Any:
        return self._session.global_state(self._session.timestep)

    def render(self) -> Any:
        return self._session.render()

    def _make_action_space(self, slot: int) -> spaces.Space[Any]:
        size = self._session.spec.action_size
        if self._session.spec.discrete:
            return spaces.Discrete(size)  # a mask cannot tell padding from what is illegal now
        real = np.flatnonzero(self._session.example.obs.action_mask[slot])
        return spaces.Box(-1, 1, (int(real[-1]) + 1 if real.size else size,))

    def _joint(self, actions: ByAgent) -> Any:
        session = self._session
        joint: Any = session.idle_action()
        if not self.agents:
            raise ResetNeeded("the episode is over; call reset() first")
        if not isinstance(actions, Mapping):
            raise ValueError(f"actions must be a dict by agent, not {type(actions).__name__}")
        for name in actions:
            require_known("agent", name, self._slots)
        for name in self.agents:
            slot = self._slots[name]
            if not session.timestep.obs.active[slot]:
                continue
            if name not in actions:
                raise ValueError(f"actions has no entry for {name!r}")
            shape = self.action_spaces[name].shape or ()
            action = session.checked(f"the action of {name}", actions[name], shape)
            joint[(slot, *map(slice, shape))] = action
        return joint

    def _admit(self) -> list[str]:
        """List whoever has entered, and return their names.

        An empty `agents` means the end to PettingZoo, so steps with nobody present are skipped.
        """
        session = self._session
        for _ in range(session.spec.max_steps or _LONGEST_WAIT):
            if self.agents or session.timestep.last or session.acting.any():
                break
            session.step(session.idle_action())
        if session.timestep.last:
            return []
        taken = {self._slots[name] for name in self.agents}
        active = np.flatnonzero(session.acting).tolist()
        names = [self._name_newcomer(slot) for slot in active if slot not in taken]
        self.agents = sorted(self.agents + names, key=self._slots.__getitem__)
        return names

    def _name_newcomer(self, slot: int) -> str:
        founder, earlier = f"agent_{slot}", self._entries[slot]
        self._entries[slot] += 1
        if not earlier:
            return founder
        name = f"{founder}_{earlier}"
        self._slots[name] = slot
        self.possible_agents.append(name)
        # The slot's own spaces, so that seeding those at the start covers the whole episode.
        self.observation_spaces[name] = self.observation_spaces[founder]
        self.action_spaces[name] = self.action_spaces[founder]
        return name

    def _outcome(self, name: str) -> tuple[Any, ...]:
        """(observation, reward, terminated, truncated, info)"""
        timestep, slot = self._session.timestep, self._slots[name]
        info = self._session.metrics() | {"active": bool(timestep.obs.active[slot])}
        if self._session.spec.discrete:
            info["action_mask"] = timestep.obs.action_mask[slot].astype(np.int8)
        obs, terminated = take(timestep.obs.agent_state, slot), bool(timestep.terminated[slot])
        truncated = bool(timestep.truncated[slot])
        return obs, float(timestep.reward[slot]), terminated, truncated, info


def _by_field(outcomes: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
    def field(index: int) -> ByAgent:
        return {name: outcome[index] for name, outcome in outcomes.items()}

    return field(0), field(1), field(2), field(3), field(4)
