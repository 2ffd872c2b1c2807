"""Any env as a Gymnasium env. Shapes: A agents, D actions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from maqac_envs.adapters.session import ResetNeeded, Session
from maqac_envs.adapters.spaces import space_of, take
from maqac_envs.types import Env


def to_gymnasium(env: Env, *, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
    """Adapt `env` for code that is written for Gymnasium.

    With one agent, the agent axis is dropped. Several agents become one controller that sees all
    their observations [A, ...], takes the joint action and earns their mean reward.

    Args:
        env: any env under the contract.
        render_mode: "rgb_array" for a MuJoCo task whose `render()` should give pictures.
    """
    return _GymnasiumEnv(Session(env, render_mode), render_mode)


class _GymnasiumEnv(gymnasium.Env[Any, Any]):
    def __init__(self, session: Session, render_mode: str | None) -> None:
        self._session = session
        self._over = False
        agents, actions = session.spec.num_agents, session.spec.action_size
        self._alone = agents == 1
        self._agents = 0 if self._alone else slice(None)
        self.metadata, self.render_mode = session.metadata, render_mode
        self.observation_space = space_of(take(session.example.obs.agent_state, self._agents))
        self.state_space = space_of(session.global_state(session.example))
        if not session.spec.discrete:
            self.action_space = spaces.Box(-1, 1, (actions,) if self._alone else (agents, actions))
        elif self._alone:
            self.action_space = spaces.Discrete(actions)
        else:
            self.action_space = spaces.MultiDiscrete([actions] * agents)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._session.reset(self.np_random)
        self._over = False
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise ResetNeeded("the episode is over; call reset() first")
        session = self._session
        joint = session.idle_action()
        joint[self._agents] = session.checked("action", action, joint[self._agents].shape)
        session.step(joint)
        timestep = session.timestep
        self._over = bool(timestep.last or (self._alone and timestep.terminated[0]))
        # While anybody could still act, the end is only a cut, whoever else has terminated.
        terminated = bool(
            self._over and timestep.terminated.any() and not timestep.obs.active.any()
        )
        obs, info = self._observe()
        reward = float(timestep.reward.mean(dtype=np.float64))
        return obs, reward, terminated, self._over and not terminated, info

    def state(self) -> Any:
        """The global state, as in PettingZoo."""
        return self._session.global_state(self._session.timestep)

    def render(self) -> Any:
        return self._session.render()

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        timestep, info = self._session.timestep, self._session.metrics()
        if self._session.spec.discrete:
            # In the form that `action_space.sample(mask=...)` takes.
            masks = timestep.obs.action_mask.astype(np.int8)
            info["action_mask"] = masks[0] if self._alone else tuple(masks)
        if not self._alone:
            info |= {"active": timestep.obs.active.copy(), "rewards": timestep.reward.copy()}
        return take(timestep.obs.agent_state, self._agents), info
