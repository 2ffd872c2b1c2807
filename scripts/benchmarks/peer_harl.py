"""Return against wall time of HARL's HASAC on a MaMuJoCo split, with its own runner and settings.

`peer_harl.py SPLIT SEED SECONDS POINTS CURVE_EPISODES FINAL_EPISODES` prints JSON: a `curve` of
[seconds, return, steps], the number of `updates`, and the last actors' `return_mean` and
`length_mean` over other episodes. The clock starts before the imports, as that of `maqac train`
does. The actors are only copied while it runs, and are scored later, without exploration.

The settings are those in its `tuned_configs`, but for the seed and for torch's threads, of which it
gets one for each core. Where it has none for HASAC, it gets the nearest: Ant 2x4's on Ant 2x4d,
Walker 2x3's on Hopper, Swimmer 10x2's on Swimmer 2x1, HumanoidStandup 17x1's on every humanoid,
and HalfCheetah 2x3's on Reacher and Pusher.

HARL's own env needs mujoco-py, so it plays the v5 robots of Gymnasium-Robotics' `mamujoco_v1`. As
in its tuned runs, every agent sees the full state and its own number, and each such vector is
standardised by its own mean and deviation.
"""

import contextlib
import copy
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any

STARTED = time.monotonic()
SOURCE = Path(sys.prefix, "source")

# Gymnasium-Robotics' scenario; its name for the split, or else the number of agents, who then get
# equal runs of the actuators; and the folder of HARL's settings.
SPLITS = {
    "halfcheetah-2x3": ("HalfCheetah", "2x3", "HalfCheetah-v2-2x3"),
    "halfcheetah-6x1": ("HalfCheetah", "6x1", "HalfCheetah-v2-6x1"),
    "halfcheetah-3x2": ("HalfCheetah", 3, "HalfCheetah-v2-3x2"),
    "ant-4x2": ("Ant", "4x2", "Ant-v2-4x2"),
    "ant-2x4": ("Ant", "2x4", "Ant-v2-2x4"),
    "ant-2x4d": ("Ant", "2x4d", "Ant-v2-2x4"),
    "ant-8x1": ("Ant", 8, "Ant-v2-8x1"),
    "walker-2x3": ("Walker2d", "2x3", "Walker2d-v2-2x3"),
    "walker-6x1": ("Walker2d", 6, "Walker2d-v2-6x1"),
    "hopper-3x1": ("Hopper", "3x1", "Walker2d-v2-2x3"),
    "swimmer-2x1": ("Swimmer", "2x1", "manyagent_swimmer-10x2"),
    "swimmer-10x2": ("ManySegmentSwimmer", "10x2", "manyagent_swimmer-10x2"),
    "humanoid-9-8": ("Humanoid", "9|8", "HumanoidStandup-v2-17x1"),
    "humanoid-17x1": ("Humanoid", 17, "HumanoidStandup-v2-17x1"),
    "humanoidstandup-9-8": ("HumanoidStandup", "9|8", "HumanoidStandup-v2-17x1"),
    "reacher-2x1": ("Reacher", "2x1", "HalfCheetah-v2-2x3"),
    "pusher-3p": ("Pusher", "3p", "HalfCheetah-v2-2x3"),
}


class Team:
    """A split with HARL's interface. It wants actions of one size, so a spare one is ignored."""

    def __init__(self, split: str) -> None:
        import numpy as np
        from gymnasium.spaces import Box
        from gymnasium_robotics import mamujoco_v1

        scenario, agents, _ = SPLITS[split]
        is_named = isinstance(agents, str)
        env = mamujoco_v1.parallel_env(scenario, agents if is_named else None)
        self.robot = env.single_agent_env  # so that HARL does not pay for local observations
        controls = self.robot.action_space
        if is_named:
            self.parts = [[joint.act_ids for joint in x] for x in env.agent_action_partitions]
        else:
            self.parts = np.arange(controls.shape[0]).reshape(agents, -1).tolist()
        self.n_agents, (size,) = len(self.parts), self.robot.observation_space.shape
        bound, widest = controls.high[0], max(map(len, self.parts))
        self.action_space = [Box(-bound, bound, (widest,)) for _ in self.parts]
        self.observation_space = [Box(-np.inf, np.inf, (size + self.n_agents,))] * self.n_agents
        self.share_observation_space = [Box(-np.inf, np.inf, (size,))] * self.n_agents

    def seeded(self, seed: int) -> "Team":
        self.robot.reset(seed=seed)
        return self

    def reset(self) -> tuple[Any, Any, None]:
        return *self._seen(self.robot.reset()[0]), None

    def step(self, actions: Any) -> tuple[Any, ...]:
        import numpy as np

        controls, n = np.zeros(self.robot.action_space.shape), self.n_agents
        for part, action in zip(self.parts, actions, strict=True):
            controls[part] = action[: len(part)]
        state, reward, terminated, truncated, _ = self.robot.step(controls)
        notes = [{"bad_transition": truncated and not terminated} for _ in range(n)]
        return *self._seen(state), [[reward]] * n, [terminated or truncated] * n, notes, None

    def close(self) -> None:
        self.robot.close()

    def _seen(self, state: Any) -> list[Any]:
        """By the actors, and by the critic."""
        import numpy as np

        states = np.tile(state, (self.n_agents, 1))
        views = np.hstack([states, np.eye(self.n_agents)]), states
        return [(x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) for x in views]


class TimeIsUp(Exception):
    pass


def train(split: str, team: Team, seed: int, seconds: float, points: int) -> tuple[Any, list[Any]]:
    """The runner, and at even times the seconds, a copy of the actors and the steps."""
    from harl.envs.env_wrappers import ShareSubprocVecEnv
    from harl.runners import RUNNER_REGISTRY, off_policy_base_runner

    from_file = SOURCE / "tuned_configs/mamujoco" / SPLITS[split][2] / "hasac/config.json"
    config, copies = json.loads(from_file.read_text()), []
    settings = config["algo_args"]
    settings["seed"]["seed"] = seed
    settings["eval"]["use_eval"] = False
    settings["device"]["torch_threads"] = len(os.sched_getaffinity(0))

    class Timed(RUNNER_REGISTRY["hasac"]):
        steps = 0

        def insert(self, data: Any) -> None:
            super().insert(data)
            self.steps += settings["train"]["n_rollout_threads"]
            self.copy_if_due()

        def train(self) -> None:
            super().train()
            self.copy_if_due()

        def copy_if_due(self) -> None:
            if (elapsed := time.monotonic() - STARTED) >= seconds * (len(copies) + 1) / points:
                weights = [copy.deepcopy(agent.actor.state_dict()) for agent in self.actor]
                copies.append((elapsed, weights, self.steps))
            if elapsed >= seconds:
                raise TimeIsUp

    # Each of its processes inherits a copy. Building one in each would fail on the long swimmer,
    # whose model Gymnasium-Robotics writes to one fixed path and then removes.
    multiprocessing.set_start_method("fork")
    off_policy_base_runner.make_train_env = lambda name, seed, count, options: ShareSubprocVecEnv(
        [lambda index=index: team.seeded(1000 * seed + index) for index in range(count)]
    )
    runner = Timed(config["main_args"], settings, config["env_args"])
    settings["train"]["num_env_steps"] = 10**12  # the clock ends it, and no rate depends on this
    with contextlib.closing(runner), contextlib.suppress(TimeIsUp):
        runner.run()
    return runner, copies


def score(runner: Any, weights: list[Any], team: Team, episodes: int) -> tuple[float, float]:
    """The mean return and length."""
    import torch

    torch.set_num_threads(1)  # a second one would only spin, waiting for work on a single row
    for agent, own in zip(runner.actor, weights, strict=True):
        agent.actor.load_state_dict(own)
    total, steps = 0.0, 0
    for _ in range(episodes):
        (obs, _, _), is_over = team.reset(), False
        while not is_over:
            (actions,) = runner.get_actions(obs[None], [None], add_random=False)
            obs, _, rewards, ends, _, _ = team.step(actions)
            total, steps, is_over = total + float(rewards[0][0]), steps + 1, ends[0]
    return total / episodes, steps / episodes


def main(split: str, seed: int, seconds: float, points: int, few: int, many: int) -> None:
    sys.path.insert(0, str(SOURCE))
    team = Team(split)
    runner, copies = train(split, team, seed, seconds, points)
    team.seeded(0)
    curve = [(t, score(runner, weights, team, few)[0], steps) for t, weights, steps in copies]
    mean, length = score(runner, copies[-1][1], team, many)
    found = {"curve": curve, "updates": runner.total_it, "return_mean": mean, "length_mean": length}
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), *map(int, sys.argv[4:]))
