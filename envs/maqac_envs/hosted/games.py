"""One running copy of an outside env, behind one interface for Gymnasium and PettingZoo."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from maqac_envs.hosted.interface import Interface
from maqac_envs.hosted.observations import is_image
from maqac_envs.types import TimeStep

Factory = Callable[[], Any]


class Outcome(NamedTuple):
    """What a reset or a step gave. Each list has an entry for every agent."""

    seen: Sequence[Any]  # None for an agent that is absent
    masks: Sequence[Any]  # those in the info, or None
    rewards: Sequence[float]
    terminated: Sequence[bool]
    active: Sequence[bool]
    last: bool = False
    state: Any = None
    earners: int = 0  # how many agents the rewards are for, unless all


def blank_outcome(interface: Interface) -> Outcome:
    """That of a copy that has not played."""
    count = len(interface.agents)
    return Outcome([None] * count, [None] * count, [0] * count, [False] * count, [False] * count)


def timesteps(
    interface: Interface, outcomes: Sequence[Outcome], *, team_reward: bool
) -> tuple[Any, NDArray[np.float32]]:
    """A `TimeStep` [N, ...] that lacks its `step` and `metrics`, and the mean rewards [N]."""
    seen, masks, rewards, terminated, active, last, states, earners = zip(*outcomes, strict=True)
    reward, ended = np.array(rewards, np.float32), np.array(terminated, bool)
    obs = interface.observations(seen, masks, np.array(active, bool), states)
    is_over, mean = np.array(last, bool), reward.mean(axis=1)
    if team_reward:
        mean = reward.sum(axis=1) / np.array([x or reward.shape[1] for x in earners], "float32")
        reward[:], ended[:] = mean[:, None], (is_over & ~obs.active.any(axis=1))[:, None]
    return TimeStep(obs, reward, ended, is_over, None, {}), mean  # type: ignore[arg-type]


class Game(abc.ABC):
    def __init__(self, env: Any, interface: Interface) -> None:
        self.env, self.interface, self.count = env, interface, len(interface.agents)

    @staticmethod
    @abc.abstractmethod
    def examine(env: Any, use_state: bool) -> tuple[Interface, str, int | None]:
        """Its interface, its name and its own time limit; ValueError if it is unfit."""

    @abc.abstractmethod
    def reset(self, seed: int) -> Outcome: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[Any]) -> Outcome: ...


class GymnasiumGame(Game):
    @staticmethod
    def examine(env: Any, use_state: bool) -> tuple[Interface, str, int | None]:
        if not isinstance(env, gymnasium.Env):
            hint = ""
            if isinstance(env, gymnasium.vector.VectorEnv):
                hint = "; return one env, since maqac makes the copies"
            elif hasattr(env, "possible_agents"):
                hint = "; use from_pettingzoo"
            raise ValueError(f"expected a gymnasium.Env, not a {type(env).__name__}{hint}")
        interface = Interface.of_gymnasium(env.observation_space, env.action_space)
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        return interface, name, env.spec.max_episode_steps if env.spec else None

    def reset(self, seed: int) -> Outcome:
        observed, info = self.env.reset(seed=seed)
        seen, masks = self.interface.by_agent(observed), self.interface.masks_in(info)
        return Outcome(seen, masks, [0] * self.count, [False] * self.count, [True] * self.count)

    def step(self, actions: Sequence[Any]) -> Outcome:
        if self.interface.container == "none":
            observed, reward, ended, cut, info = self.env.step(actions[0])
            masks = self.interface.masks_in(info) if info else (None,)
            ended, last = bool(ended), bool(ended or cut)
            return Outcome((observed,), masks, (_number(reward),), (ended,), (not ended,), last)
        observed, reward, ended, cut, info = self.env.step(tuple(actions))
        reward, ended, cut = (
            np.broadcast_to(np.ravel(x), self.count) for x in (reward, ended, cut)
        )
        seen, masks = self.interface.by_agent(observed), self.interface.masks_in(info)
        active = np.logical_not(ended).tolist()
        return Outcome(seen, masks, reward.tolist(), ended.tolist(), active, (ended | cut).all())


class PettingZooGame(Game):
    @staticmethod
    def examine(env: Any, use_state: bool) -> tuple[Interface, str, int | None]:
        if hasattr(type(env), "agent_iter"):
            raise ValueError(
                f"{env} is a turn-based (AEC) env, and maqac's agents act at the same time; "
                "use its parallel_env, if it has one"
            )
        if not hasattr(env, "possible_agents"):
            hint = "; use from_gymnasium" if isinstance(env, gymnasium.Env) else ""
            raise ValueError(
                f"expected a pettingzoo.ParallelEnv with possible_agents, not a "
                f"{type(env).__name__}{hint}"
            )
        env.reset(seed=0)
        interface = Interface.of_pettingzoo(env, _state_size(env) if use_state else 0)
        inner = getattr(env, "unwrapped", env)
        name = getattr(inner, "metadata", {}).get("name") or type(inner).__name__
        # MaMuJoCo leaves its limit to the Gymnasium env that it shares out.
        whole = getattr(getattr(inner, "single_agent_env", None), "spec", None)
        limit = getattr(inner, "max_cycles", getattr(whole, "max_episode_steps", None))
        return interface, name, limit if isinstance(limit, int) and limit > 0 else None

    def reset(self, seed: int) -> Outcome:
        observed, infos = self.env.reset(seed=seed)
        self._names, self._present = list(self.env.possible_agents), set(self.env.agents)
        self._gone: set[Any] = set()  # by termination
        self._observed = dict(observed)
        return self._outcome(observed, infos, {}, self._present)

    def step(self, actions: Sequence[Any]) -> Outcome:
        before = self._present
        given = {name: x for name, x in zip(self._names, actions, strict=True) if name in before}
        observed, rewards, ended, cut, infos = self.env.step(given)
        self._present = {x for x in self.env.agents if not (ended.get(x) or cut.get(x))}
        self._gone = (self._gone | {x for x in before if ended.get(x)}) - self._present
        # Those who are cut off with the episode stay active, so that their values are bootstrapped.
        active = self._present or before - self._gone
        if not self._present:  # some envs give no final observation
            observed = {name: self._observed[name] for name in active} | dict(observed)
        self._observed, earners = dict(observed), len(before | (rewards.keys() & self._names))
        return self._outcome(observed, infos, rewards, active)._replace(earners=earners)

    def _outcome(self, observed: Any, infos: Any, rewards: Any, active: set[Any]) -> Outcome:
        for name in self._present:
            if name not in self._names:
                raise ValueError(f"{name!r} is in agents, and not in possible_agents")
            if name not in observed:
                raise ValueError(f"{name!r} is in agents, and has no observation")
        return Outcome(
            seen=[observed.get(name) for name in self._names],
            masks=self.interface.masks_in(infos),
            rewards=[_number(rewards.get(name, 0)) for name in self._names],
            terminated=[name in self._gone for name in self._names],
            active=[name in active and name in observed for name in self._names],
            last=not self._present,
            state=self._state() if self.interface.state_size else None,
        )

    def _state(self) -> Any:
        """Multiwalker's raises once an agent is gone, and then the last one stands in."""
        try:
            self._last_state = self.env.state()
        except Exception:
            if self._present and not self._gone:
                raise
        return self._last_state


def _number(reward: Any) -> float:
    """Some envs give an array of one."""
    return reward.item() if isinstance(reward, np.ndarray) else float(reward)


def _state_size(env: Any) -> int:
    """0 if the env has no `state()`, or one that is a picture of the whole screen."""
    try:
        state = np.asarray(env.state())
    except (AttributeError, NotImplementedError, TypeError):  # an attribute may have that name
        return 0
    except Exception as error:
        raise ValueError(
            f"state() raised {error!r}; with use_state=false it is not called"
        ) from error
    is_usable = state.dtype.kind in "biuf" and not is_image(state.dtype, state.shape)
    return state.size if is_usable else 0
