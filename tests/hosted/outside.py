"""Small envs in Gymnasium's and PettingZoo's APIs, with what real ones have."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


class Aim(gymnasium.Env):
    """Pays for an action in [10, 30] that is near the target in its observation."""

    observation_space = spaces.Box(10, 30, (1,))
    action_space = spaces.Box(10, 30, (1,))

    def __init__(self, fails_after=None, dies=False):
        self.steps_left, self.dies = fails_after, dies

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.target = 0, self.np_random.uniform(12, 28, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.steps_left is not None and not Path("mended").exists():
            self.steps_left -= 1
            if self.steps_left < 0 and self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            if self.steps_left < 0:
                raise ZeroDivisionError("the gearbox broke")
        self.age += 1
        return self.target, -abs(action - self.target).item() / 10, False, self.age == 5, {}


class Relay(pettingzoo.ParallelEnv):
    """Two unequal agents. The hare terminates at step 2, and the tortoise is cut off at step 4.

    The hare's mask is in its observation, and the tortoise's in its info.
    """

    possible_agents = ("hare", "tortoise")

    def __init__(self, has_state=True):
        self.metadata, self.has_state = {"name": "relay"}, has_state

    def observation_space(self, agent):
        if agent == "tortoise":
            return spaces.Tuple([spaces.Box(0, 9, (2,)), spaces.Discrete(5)])
        return spaces.Dict(observation=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "hare" else spaces.MultiDiscrete([2, 3])

    def reset(self, seed=None, options=None):
        self.agents, self.age = list(self.possible_agents), 0
        self.cue = int(np.random.default_rng(seed).integers(3))
        return self._seen(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(name).contains(x) for name, x in actions.items())
        assert actions.get("hare") != self.cue + 1
        assert actions["tortoise"][1] != 0
        self.age, acted = self.age + 1, self.agents
        rewards = {name: float(np.sum(x)) for name, x in actions.items()}
        ended = {name: name == "hare" and self.age == 2 for name in acted}
        cut = dict.fromkeys(acted, self.age == 4)
        self.agents = [name for name in acted if not ended[name] and not cut[name]]
        seen, infos = self._seen(acted)
        return seen, rewards, ended, cut, infos

    def state(self):
        return np.array([self.age, self.cue]) if self.has_state else super().state()

    def _seen(self, names):
        seen = {
            "hare": {"observation": self.cue, "action_mask": np.arange(3) != self.cue},
            "tortoise": (np.float32([self.cue, 9]), self.age),
        }
        infos = {"hare": {}, "tortoise": {"action_mask": (np.ones(2), np.array([0, 1, 1]))}}
        return {x: seen[x] for x in names}, {x: infos[x] for x in names}


def aim(**options):
    from maqac import envs

    workers = options.pop("workers", 0)
    return envs.from_gymnasium(lambda: Aim(**options), workers=workers)
